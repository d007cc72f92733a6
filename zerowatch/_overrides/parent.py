"""Imports the training stack once, and forks each trial's ranks: the job, its resume, and the reference runs."""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import json
import math
import os
import runpy
import shutil
import signal
import socket
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from zerowatch._format.rehearsal import PLAN_VARIABLE, RANKS, Plan, Report
from zerowatch._overrides import loading, references
from zerowatch._overrides.trial import LIMIT_EXIT_CODE, current
from zerowatch._record.session import lifecycle
from zerowatch._record.session.launcher import LauncherSession
from zerowatch._settings import LAUNCH_FOLDER

ASSUMED_RANKS = 8
_OVERRIDES = ("cuda", "kernels", "engine", "models", "rows", "trainer", "loops", "services", "vllm")
_PRELOADED = ("torch", "deepspeed", "torch._dynamo", "deepspeed.runtime.zero.muon.muon_optimizer")
_PRELOADED_IF_NAMED = {
    "transformers": "transformers.trainer",
    "trl": "transformers.trainer",
    "peft": "peft",
    "datasets": "datasets",
}
_GRACE_SECONDS = 3  # for the other rank to meet the same error
_SIZES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_SIZE")
_GPU_ONLY = ("cuda", "kernels")


def _preload(words: list[str]) -> None:
    for name in _OVERRIDES:
        if not (current().plan.is_full_size and name in _GPU_ONLY and _has_gpus()):
            importlib.import_module(f"zerowatch._overrides.{name}")
    if current().plan.is_search:
        importlib.import_module("zerowatch._overrides.changes")
    lifecycle.arm()
    source = Path(words[0]).read_text(errors="replace") if os.path.isfile(words[0]) else "transformers"
    for name in (*_PRELOADED, *(module for word, module in _PRELOADED_IF_NAMED.items() if word in source)):
        with contextlib.suppress(Exception):  # the job will meet it too, if it needs that
            importlib.import_module(name)
    gc.freeze()  # DeepSpeed runs a dozen full collections while it starts


def _has_gpus() -> bool:
    return os.environ.get("DS_ACCELERATOR") != "cpu"


def _wait(ranks: dict[int, int], launcher: LauncherSession | None, seconds: float) -> int:
    """As torchrun does, it stops the others soon after one has failed. Returns the first code that is not 0."""
    failure = 0
    signals = [signal.SIGTERM, signal.SIGKILL]
    deadline = time.monotonic() + seconds
    while ranks:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if ranks.pop(pid, None) is not None:
            code = os.waitstatus_to_exitcode(status)
            if launcher:
                launcher.note_end(pid, code)
            if code and not failure:
                failure = code
                deadline = time.monotonic() + (0 if code == LIMIT_EXIT_CODE else _GRACE_SECONDS)
        elif time.monotonic() > deadline and signals:
            number = signals.pop(0)
            for pid in ranks:
                os.kill(pid, number)
            deadline = time.monotonic() + _GRACE_SECONDS
        else:
            time.sleep(0.02)
    return failure


def _launch(name: str, seconds: float) -> int:
    """Returns only in a rank, with its number. A reference run is not recorded."""
    trial = current()
    trial.began = time.time()
    count = 1 if trial.condition == "split" else RANKS
    os.environ.update(dict.fromkeys(_SIZES, str(count)))
    os.environ[LAUNCH_FOLDER] = str(Path(os.environ["ZEROWATCH_DIR"], name))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        os.environ["MASTER_PORT"] = str(probe.getsockname()[1])
    launcher = None if trial.condition else LauncherSession()
    ranks = {}
    for rank in range(count):
        started = time.time()
        if (pid := os.fork()) == 0:
            return rank
        ranks[pid] = rank
        if launcher:
            launcher.note_start(pid, rank, started)
    code = _wait(ranks, launcher, seconds)
    os._exit(code if code >= 0 else 128 - code)


def _in_a_child(work: Callable[[], object]) -> int:
    if (pid := os.fork()) == 0:
        try:
            work()
        finally:
            os._exit(0)
    return _exit_code(pid)


def _exit_code(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _reference_runs(job_seconds: float) -> int:
    """Returns only in a rank, with its number."""
    trial = current()
    for condition in references.conditions():
        trial.condition = condition
        trial.plan.send(Report("reference", condition))
        print(f"zerowatch: the reference run '{condition}' begins", flush=True)
        if condition == "saved":
            code = _in_a_child(lambda: loading.fingerprint_saved(references.saved_folder()))
        elif (pid := os.fork()) == 0:
            return _launch(f".{condition}", references.seconds_allowed(job_seconds))
        else:
            code = _exit_code(pid)
        if code:
            trial.plan.send(Report("not-compared", condition, {"why": "that run failed, or did not end in time"}))
    return _leave(0)


def _trials() -> int:
    """Returns only in a rank, with its number."""
    trial = current()
    plan = trial.plan
    first = len(plan.reports())  # a shell script may launch several jobs. Only the first is compared
    began = time.monotonic()
    for purpose in ("job", "resume"):
        name = f"rehearsal-{time.strftime('%Y%m%d-%H%M%S')}-{purpose}"
        plan.send(Report("trial", purpose, {"name": name}))
        if (pid := os.fork()) == 0:
            return _launch(name, math.inf)
        code = _exit_code(pid)
        plan.send(Report("trial-end", purpose, {"code": code}))
        if code and purpose == "job":
            _leave(code)
        stages = {report.text: report.facts for report in plan.reports()[first:] if report.kind == "stage"}
        if purpose == "job" and "save" in stages:
            _in_a_child(lambda: loading.load_saved(stages["save"]["folder"]))  # noqa: B023
        trial.resume_from = stages.get("checkpoint", {}).get("resumable")
        if trial.resume_from is None or not os.path.isdir(trial.resume_from):  # the script may have deleted it
            break
    trial.resume_from = None
    trial.will_save = "load" in {report.text for report in plan.reports()[first:] if report.kind == "stage"}
    if plan.has_references and all(report.kind != "trial" for report in plan.reports()[:first]):
        return _reference_runs(time.monotonic() - began)
    return _leave(0)


def _take_orders() -> None:
    """Returns only in a fork, which then has the plan of one order."""
    trial = current()
    own = trial.plan
    own.send(Report("ready"))
    for number in itertools.count():
        file = own.folder("orders") / str(number)
        while not file.exists():
            if time.time() > own.deadline:
                _leave(0)
            time.sleep(0.02)
        order = json.loads(file.read_text())
        for path in order["litter"]:
            shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)
        plan = Plan(**order["plan"])
        if (pid := os.fork()) == 0:
            trial.plan = plan
            os.environ.update({PLAN_VARIABLE: plan.as_text(), "ZEROWATCH_DIR": str(plan.folder("recordings"))})
            with plan.log.open("ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            return
        plan.send(Report("done", "", {"code": _exit_code(pid)}))


def _leave(code: int) -> NoReturn:
    sys.stdout.flush()
    os._exit(code)


def _run_script(words: list[str]) -> None:
    if words[0] == "-m":
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        return
    script = types.ModuleType("__main__")
    script.__file__ = os.path.abspath(words[0])
    sys.modules["zerowatch_parent"] = sys.modules["__main__"]
    sys.modules["__main__"] = script
    exec(compile(Path(words[0]).read_bytes(), script.__file__, "exec", dont_inherit=True), vars(script))


def main() -> None:
    job = json.loads(sys.argv[1])
    trial = current()
    trial.real_ranks = trial.plan.real_ranks or job["real_ranks"] or ASSUMED_RANKS
    is_assumed = not (trial.plan.real_ranks or job["real_ranks"])
    words: list[str] = job["words"]
    launch = Report("launch", "", {"ranks": trial.real_ranks, "is_assumed": is_assumed})
    trial.plan.send(launch)
    if words[0] != "-m" and not os.path.isfile(words[0]):
        trial.plan.send(Report("limit", f"there is no script {words[0]}"))
        _leave(LIMIT_EXIT_CODE)
    os.environ.update(dict.fromkeys(_SIZES, str(RANKS)))
    os.environ.update(MASTER_ADDR="127.0.0.1", GROUP_RANK="0", NODE_RANK="0")
    if words[0] != "-m":
        sys.path[0] = os.path.dirname(os.path.abspath(words[0]))
    _preload(words)
    if trial.plan.takes_orders:
        _take_orders()
        trial.plan.send(launch)
    rank = str(_trials())
    os.environ.update(RANK=rank, LOCAL_RANK=rank)
    if trial.plan.is_search:
        sys.modules["zerowatch._overrides.changes"].watch_methods()
    words = [word.replace("{local_rank}", rank) for word in words]
    sys.argv = words[1:] if words[0] == "-m" else words  # before the recording takes the program's name from it
    if trial.condition:
        importlib.import_module("zerowatch._overrides.conditions")
    else:
        lifecycle.install()
    _run_script(words)


if __name__ == "__main__":
    main()
