"""Dumps each rank's stacks several times, to tell those that stand from those that move."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from zerowatch._attach.ranks import RunningProcess
from zerowatch._errors import UnreadableInput
from zerowatch._logs.dumps import py_spy_text

WATCH_SECONDS = 6
_PAUSE_SECONDS = 0.3
_LONGEST_DUMP_SECONDS = 6
_Threads = list[dict[str, Any]]


def _py_spy() -> str:
    found = shutil.which("py-spy", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if found is None:
        raise UnreadableInput("attach needs py-spy: pip install py-spy")
    return found


def _how_to_allow() -> str:
    advice = ['run it as root: sudo env "PATH=$PATH" zerowatch attach']
    with contextlib.suppress(OSError):
        if Path("/proc/sys/kernel/yama/ptrace_scope").read_text().strip() in ("1", "2"):
            advice.append("have root run `sysctl kernel.yama.ptrace_scope=0`")
    advice.append("give the container the capability SYS_PTRACE (docker run --cap-add SYS_PTRACE)")
    return f"ptrace is denied here, so the ranks' stacks cannot be read. To allow it, {'; or '.join(advice)}"


def _dump(py_spy: str, pid: int) -> _Threads | str:
    """Or why there is none. --nonblocking reads the memory of the process, and never pauses it."""
    command = [py_spy, "dump", "--nonblocking", "--json", "--locals", "--full-filenames", "--pid", str(pid)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_LONGEST_DUMP_SECONDS)
        threads: _Threads = json.loads(done.stdout)
    except subprocess.TimeoutExpired:
        return "py-spy did not answer"
    except ValueError:
        complaint = (done.stderr + done.stdout).strip()
        if "permission denied" in complaint.lower() or "not permitted" in complaint:
            raise UnreadableInput(_how_to_allow()) from None
        return complaint.partition("\n")[0] or "py-spy failed"
    return threads


def _position(threads: _Threads) -> object:
    """Of the threads that train. Those of tqdm, W&B and the like tick on in a job that hangs."""
    training = (
        thread["frames"]
        for thread in threads
        if any(frame["name"] == "<module>" or "/deepspeed/" in frame["filename"] for frame in thread["frames"])
    )
    return [[(frame["filename"], frame["line"]) for frame in frames] for frames in training]


def _watch(py_spy: str, process: RunningProcess, deadline: float) -> tuple[str, str | None]:
    """Its last dump as text, or why it has none."""
    dumps = []
    problem = None
    while True:
        dump = _dump(py_spy, process.pid)
        if isinstance(dump, str):  # a stack that changes while it is read is read again
            problem = f"process {process.pid} could not be read: {dump}"
        else:
            dumps.append(dump)
        if time.monotonic() + _PAUSE_SECONDS > deadline:
            break
        time.sleep(_PAUSE_SECONDS)
    if not dumps:
        return "", problem
    rank = "" if process.rank is None else f"rank {process.rank} of {process.world or 0} "
    is_moving = any(_position(dump) != _position(dumps[0]) for dump in dumps)
    note = f"zerowatch attach: {rank}on {socket.gethostname()}{', moving' if is_moving else ''}"
    return py_spy_text(dumps[-1], note) + "\n", None


def sample(ranks: list[RunningProcess]) -> tuple[str, list[str]]:
    """The stacks in py-spy's form, and the problems."""
    py_spy = _py_spy()
    deadline = time.monotonic() + WATCH_SECONDS
    with ThreadPoolExecutor(len(ranks)) as pool:
        results = list(pool.map(lambda process: _watch(py_spy, process, deadline), ranks))
    return "".join(text for text, _ in results), [problem for _, problem in results if problem]
