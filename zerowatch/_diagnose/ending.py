"""How each rank ended, from its own recording and from its launcher's."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass
from typing import Literal

from zerowatch._diagnose.failure import Failure
from zerowatch._recording import format as fmt
from zerowatch._recording.files import kinds
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process
from zerowatch._recording.run import Run

_AFTER_PRINTING_SECONDS = 5
_FATAL_SIGNALS = {"Aborted": 6, "Segmentation fault": 11, "Bus error": 7, "Illegal instruction": 4, "Floating": 8}


@dataclass
class Ending:
    # vanished: it is gone, and nobody saw how.
    how: Literal["running", "completed", "raised", "exited", "signalled", "vanished"]
    code: int | None = None  # the exit code, or the signal's number
    failure: Failure | None = None
    by_launcher: bool = False  # the launcher sent it a signal first
    time: float = 0
    memory: Facts | None = None  # of its host, as the launcher found it just afterwards

    @property
    def signal_name(self) -> str:
        try:
            return signal.Signals(self.code or 0).name
        except ValueError:
            return f"signal {self.code}"


def _launcher_notes(run: Run) -> dict[tuple[str, int], dict[str, Facts]]:
    """(launch, rank) -> the launcher's first note of each kind about the child that ran that rank."""
    seen: dict[tuple[str, int], dict[str, Facts]] = {}
    for launcher in (launcher for launcher in run.launchers if not launcher.damage):
        launch, pids = launcher.header["launch"], {}
        for note in launcher.pinned("child-start"):
            # By rank and time, not by pid: the launcher's child may be a shell around the Python process.
            process = run.ranks.get(note["rank"])
            if process and process.header["launch"] == launch and note["time"] <= process.started + 0.001:
                pids[note["rank"]] = note["pid"]
        for kind in ("child-signal", "child-end"):
            for note in launcher.pinned(kind):
                if pids.get(note["rank"]) == note["pid"]:
                    seen.setdefault((launch, note["rank"]), {}).setdefault(kind, note)
    return seen


def _went_on_after(process: Process, exception: Facts) -> bool:
    tail = process.stream.tail
    if exception["event"] < tail.first:
        return bool(exception["step"] < tail.step or tail.first - exception["event"] > 64)
    later = kinds(process.stream.codes(tail)[exception["event"] - tail.first :])
    return bool(((later == fmt.PASS) | (later == fmt.PHASE)).any())


def _fatal_signal(process: Process) -> int | None:
    """By faulthandler's dumps."""
    if crash := re.search(r"Fatal Python error: (\w+ ?\w*)", process.text(fmt.FATAL_FILE)):
        return next((number for name, number in _FATAL_SIGNALS.items() if crash[1].startswith(name)), None)
    return signal.SIGTERM if process.text(fmt.SIGTERM_FILE) else None


def _caught_ending(process: Process, code: int | None, is_gone: bool) -> Facts | None:
    """The exception that ended the work although something caught it: IPython, Hydra, Ray or the script itself."""
    marker = process.last("ended-by")
    exceptions = [*process.recent("exception"), *process.recent("printed-exception")]
    if marker and (marker["what"] == "cell" or code != 0):
        named = next((note for note in exceptions if note["number"] == marker["exception"]), None)
        if named and not _went_on_after(process, named):
            return named
    if not is_gone or code == 0:
        return None
    passed = process.last("exception")
    printed = process.last("printed-exception")
    if passed and not _went_on_after(process, passed):
        return printed if printed and printed["first_seen"] == passed["number"] else passed
    # One that was only printed may have been survived, unless the process exited right after it.
    is_at_the_end = printed and process.last_seen - printed["time"] < _AFTER_PRINTING_SECONDS
    return printed if printed and is_at_the_end and code and code > 0 and not _went_on_after(process, printed) else None


def _ending(process: Process, seen: dict[str, Facts]) -> Ending:
    left, end, by_launcher = process.last("exit"), seen.get("child-end"), "child-signal" in seen
    code = end["code"] if end else process.exit_code
    if code is None and left:
        code = left["code"]
    is_gone = left is not None or not process.is_running
    fatal = next((note for note in process.recent("exception") if note["through"] is None), None)
    fatal = fatal or _caught_ending(process, code, is_gone)
    if fatal is not None:
        failure = Failure.of(process, fatal)
        if not end and _fatal_signal(process) == signal.SIGABRT:
            code = -signal.SIGABRT
        return Ending("raised", code, failure, by_launcher, failure.origin["time"])
    time = (left or end or {}).get("time", process.last_seen)
    if code is None and (number := _fatal_signal(process)):
        code = -number
    if code is None:
        if by_launcher and is_gone:
            return Ending("signalled", seen["child-signal"]["signal"], None, True, time)
        return Ending("vanished" if is_gone else "running", time=time)
    if code == 0 or (by_launcher and left is not None and left["code"] == 0):
        return Ending("completed", 0, time=time)
    return Ending("exited" if code > 0 else "signalled", abs(code), None, by_launcher, time, (end or {}).get("memory"))


def find_endings(run: Run) -> dict[int, Ending]:
    seen = _launcher_notes(run)
    return {p.rank: _ending(p, seen.get((p.header["launch"], p.rank), {})) for p in run.processes}
