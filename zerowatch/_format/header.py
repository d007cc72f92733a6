"""The lines that describe a process as a whole."""

from __future__ import annotations

from dataclasses import dataclass, field

from zerowatch._format.parts import MemorySample
from zerowatch._format.record import ALWAYS_WRITTEN, Line
from zerowatch._format.text import Code, Environment, Host, LaunchName, Private, Problem, RunKey, SourceFile


@dataclass(kw_only=True)
class Header(Line):
    KIND = "process"
    format: int
    role: Code  # rank or launcher
    run: RunKey  # equal on all ranks of a run
    launch: LaunchName
    rank: int
    world: int
    host: Host
    pid: int
    started: float
    zerowatch: Code | None = None
    machine: Private | None = None  # equal for two processes only if a pid means the same to both
    start_ticks: int | None = None
    program: SourceFile = ""
    cwd: Private | None = None
    home: Private = ""  # this and the user, so that a bundle can remove them
    user: Private | None = None
    python: Code | None = None
    joined_late: bool = field(default=False, metadata=ALWAYS_WRITTEN)  # after collectives may have been issued
    deep: bool = field(default=False, metadata=ALWAYS_WRITTEN)
    is_rehearsal: bool = False
    stall_seconds: float = 0
    compiled: bool = False  # events are written by the C extension, and not by its twin
    environment: Environment = field(default_factory=dict, metadata=ALWAYS_WRITTEN)
    local: Private | None = None  # where the process writes, if the run's folder has only a copy
    copy_seconds: float = 0
    was_running: bool | None = None  # in a bundle only: when that was made

    @property
    def is_bundled(self) -> bool:
        return self.was_running is not None


@dataclass(kw_only=True)
class Heartbeat(Line):
    KIND = "status"
    time: float
    idle: float
    events: int
    ended: bool
    memory: MemorySample | None = None
    at_prompt: bool = False
    impaired: Problem | None = None  # why the disk refused a write


@dataclass(kw_only=True)
class CopyMark(Line):
    """How far a copy reaches, so that a lagging one is not taken for a stalled rank."""

    KIND = "copy"
    time: float
    final: bool
