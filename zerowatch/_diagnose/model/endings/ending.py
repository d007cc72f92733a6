"""How each rank ended, from its own recording and from its launcher's."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass
from typing import Literal

from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import layout, notes
from zerowatch._format.parts import MemorySample
from zerowatch._read.files import kinds
from zerowatch._read.process import Process
from zerowatch._read.run import Run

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
    memory: MemorySample | None = None  # of its host, as the launcher found it just afterwards

    @property
    def signal_name(self) -> str:
        try:
            return signal.Signals(self.code or 0).name
        except ValueError:
            return f"signal {self.code}"

    @property
    def description(self) -> str:
        """To follow "Rank 0" or "Ranks 0-3"."""
        if self.failure:
            return f"raised {self.failure.note.type}"
        if self.how == "signalled":
            return f"got {self.signal_name}{' from the launcher' if self.by_launcher else ''}"
        if self.how == "exited":
            return f"exited with code {self.code}"
        return {"completed": "finished", "running": "had not ended", "vanished": "left no ending"}[self.how]


@dataclass
class _Child:
    """What a launcher saw of the child that ran a rank."""

    pid: int | None = None
    signal: notes.ChildSignal | None = None  # the first that it sent
    end: notes.ChildEnd | None = None


def _children(launcher: Process, run: Run) -> dict[int, _Child]:
    children = {}
    for start in launcher.pinned(notes.ChildStart):
        # By rank and time, not by pid: the launcher's child may be a shell around the Python process.
        process = run.ranks.get(start.rank)
        if process and process.header.launch == launcher.header.launch and start.time <= process.started + 0.001:
            children[start.rank] = _Child(start.pid)
    for sent in launcher.pinned(notes.ChildSignal):
        child = children.get(sent.rank)
        if child and child.pid == sent.pid:
            child.signal = child.signal or sent
    for end in launcher.pinned(notes.ChildEnd):
        child = children.get(end.rank)
        if child and child.pid == end.pid:
            child.end = child.end or end
    return children


def _went_on_after(process: Process, exception: notes.Error) -> bool:
    tail = process.stream.tail
    if exception.event < tail.first:
        return exception.step < tail.step or tail.first - exception.event > 64
    later = kinds(process.stream.codes(tail)[exception.event - tail.first :])
    return bool(((later == layout.PASS) | (later == layout.PHASE)).any())


def _fatal_signal(process: Process) -> int | None:
    """By faulthandler's dumps."""
    if crash := re.search(r"Fatal Python error: (\w+ ?\w*)", process.text(layout.FATAL_FILE)):
        return next((number for name, number in _FATAL_SIGNALS.items() if crash[1].startswith(name)), None)
    return signal.SIGTERM if process.text(layout.SIGTERM_FILE) else None


def _caught_ending(process: Process, code: int | None, is_gone: bool) -> notes.Error | None:
    """The exception that ended the work although something caught it: IPython, Hydra, Ray or the script itself."""
    marker = process.last(notes.EndedBy)
    exceptions = [*process.recent(notes.Error), *process.recent(notes.PrintedError)]
    if marker and (marker.what == "cell" or code != 0):
        named = next((note for note in exceptions if note.number == marker.exception), None)
        if named and not _went_on_after(process, named):
            return named
    if not is_gone or code == 0:
        return None
    passed = process.last(notes.Error)
    printed = process.last(notes.PrintedError)
    if passed and not _went_on_after(process, passed):
        return printed if printed and printed.first_seen == passed.number else passed
    # One that was only printed may have been survived, unless the process exited right after it.
    if printed is None or code is None or code < 0 or _went_on_after(process, printed):
        return None
    return printed if process.last_seen - printed.time < _AFTER_PRINTING_SECONDS else None


def _without_an_error(process: Process, child: _Child, code: int | None, is_gone: bool) -> Ending:
    left = process.last(notes.Exit)
    end = child.end
    by_launcher = child.signal is not None
    last_word = left or end
    time = last_word.time if last_word else process.last_seen
    if code is None and (number := _fatal_signal(process)):
        code = -number
    if code is None:
        if child.signal and is_gone:
            return Ending("signalled", child.signal.signal, None, True, time)
        return Ending("vanished" if is_gone else "running", time=time)
    if code == 0 or (by_launcher and left is not None and left.code == 0):
        return Ending("completed", 0, time=time)
    memory = end.memory if end else None
    return Ending("exited" if code > 0 else "signalled", abs(code), None, by_launcher, time, memory)


def _ending(process: Process, child: _Child) -> Ending:
    left = process.last(notes.Exit)
    end = child.end
    by_launcher = child.signal is not None
    code = end.code if end else process.exit_code
    if code is None and left:
        code = left.code
    is_gone = left is not None or not process.is_running
    fatal = next((note for note in process.recent(notes.Error) if note.through is None), None)
    fatal = fatal or _caught_ending(process, code, is_gone)
    if fatal is not None:
        failure = Failure.of(process, fatal)
        if not end and _fatal_signal(process) == signal.SIGABRT:
            code = -signal.SIGABRT
        return Ending("raised", code, failure, by_launcher, failure.origin.time)
    return _without_an_error(process, child, code, is_gone)


def find_endings(run: Run) -> dict[int, Ending]:
    children: dict[int, _Child] = {}
    for launcher in run.launchers:
        if launcher.damage:
            continue
        for rank, child in _children(launcher, run).items():
            if child.signal or child.end:
                children.setdefault(rank, child)
    return {process.rank: _ending(process, children.get(process.rank, _Child())) for process in run.processes}
