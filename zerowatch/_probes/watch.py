"""What the probes of one recording process share."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from zerowatch._capture.memory import Memory
from zerowatch._capture.recorder import Recorder
from zerowatch._capture.stacks import Sites
from zerowatch._probes.models import Models
from zerowatch._probes.probe import Finish
from zerowatch._recording import format as fmt
from zerowatch._recording.format import Facts
from zerowatch._settings import Settings

T = TypeVar("T")
PASS_PHASES = ("forward", "backward", "step")


class Attached(Generic[T]):
    """Our own data about someone else's objects, by identity, gone when they are."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, owner: Any) -> T | None:
        entry = self._entries.get(id(owner))
        return None if entry is None else entry[1]

    def put(self, owner: Any, value: T) -> T:
        key, entries = id(owner), self._entries
        entries[key] = weakref.ref(owner, lambda _: entries.pop(key, None)), value
        return value

    def items(self) -> list[tuple[Any, T]]:
        pairs = ((reference(), value) for reference, value in list(self._entries.values()))
        return [(owner, value) for owner, value in pairs if owner is not None]


@dataclass
class EngineState:
    number: int
    model: int
    hooks: int | None = None
    backwards: int = 0  # since the last optimizer step. The engine's own counter changes meaning between versions.
    steps: int = 0
    is_unhooked: bool = False  # for good: its traces will never be closed
    passes: int = 0
    parameters: frozenset[int] = frozenset()  # DeepSpeed's ids, when a ZeRO-3 engine was built
    inputs: object = None
    trace_modes: dict[str, str] = field(default_factory=dict)


@dataclass
class SeenException:
    fingerprint: object
    kind: str  # of its latest note
    number: int  # of that note
    first_seen: int | None  # the note from where it first passed a probe
    time: float


class Watch:
    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        self.recorder, self.settings = recorder, settings
        self.rank: int = recorder.header["rank"]
        self.sites = Sites(recorder)
        self.models = Models(recorder)
        self.memory = Memory()
        self.engines: Attached[EngineState] = Attached()
        self.offloads: Attached[EngineState] = Attached()
        self.traces: Attached[Any] = Attached()
        self.open_gathers: Attached[Any] = Attached()
        self.depth = 0  # modules whose forward is running
        self.pass_site = 0
        self.last_pass: Facts | None = None
        self.in_fetch = 0  # the thread that is inside DeepSpeed's hook before a module
        self.groups: Attached[str] = Attached()
        self.calls: dict[tuple[Any, ...], int] = {}
        self.is_all_prefetched = False  # every coordinator has a complete trace
        self.traces_dropped = 0
        self.unprefetched_seconds = 0.0
        self.carrying_shares: deque[tuple[int, int]] = deque()  # each with the size of this rank's part
        self.carrying: tuple[int, ...] | None = None  # the parameters of the gather being issued
        self.trainer: Facts | None = None  # set while a Trainer trains; its step count then rules
        self.train_batches: int | None = None
        self.current_trainer: weakref.ref[Any] | None = None
        self.generation: Facts | None = None
        self.last_exception: SeenException | None = None  # until the next phase begins
        self.builder: object = None  # the stack that last built a partitioned weight
        self.copies: dict[int, int] = {}  # id of a placeholder's deep copy -> site
        self.assignments: dict[int, int] = {}  # id of what was attached to a watched model -> site
        self.has_new_assignment = False
        self.is_saving_beside_main = False
        self.checksums: Attached[Any] = Attached()
        self.disagreed: object = None
        self.on_event: Callable[[str], None] = lambda _: None  # a trainer's events, and on_engine_step
        self.engine_numbers = itertools.count()
        self._phases: dict[tuple[object, ...], int] = {}
        self._phase_names: dict[int, str] = {}

    def site(self, number: int) -> Facts:
        return self.sites.described.get(number, {"frames": [], "through": []})

    def open_phase_names(self) -> list[str]:
        return [self._phase_names[phase] for phase in self.recorder.open_phases]

    def innermost_phase(self) -> str | None:
        phases = self.recorder.open_phases
        return self._phase_names[phases[-1]] if phases else None

    def enter_phase(self, name: str, engine: int | None = None, site: int | None = None) -> Finish:
        """Record that a phase begins, and return the function that ends it."""
        recorder = self.recorder
        key = (name, self.sites.here() if site is None else site, sys.modules["torch"].is_grad_enabled(), engine)
        phase = self._phases.get(key)
        if phase is None:
            phase = self._phases[key] = len(self._phases) + 1
            self._phase_names[phase] = name
            recorder.define(
                "names", "phase", dict(zip(("id", "name", "site", "grad", "engine"), (phase, *key), strict=True))
            )
        is_brief = name == "gather"  # there can be one for every weight in every step
        if not is_brief:
            recorder.cut()
            self.last_exception = self.carrying = None
        if name in PASS_PHASES:
            self.depth = 0
        recorder.open_phases.append(phase)
        recorder.emit(fmt.PHASE | phase << fmt.INDEX_SHIFT)

        def leave(error: BaseException | None) -> None:
            recorder.open_phases.remove(phase)
            recorder.emit((fmt.PHASE_END if error is None else fmt.PHASE_RAISED) | phase << fmt.INDEX_SHIFT)
            if not is_brief:
                if error is not None:
                    self.depth = 0
                self._sample_memory(name)

        return leave

    def _sample_memory(self, phase: str) -> None:
        memory = self.recorder.summary.setdefault("memory", {})
        if phase not in memory:  # once a step is enough, however many micro-batches it has
            memory[phase] = [self.memory.resident(), device_memory()]

    def note_versions(self) -> None:
        loaded = {name: sys.modules[name] for name in fmt.LIBRARIES if name in sys.modules}
        versions = {name: str(module.__version__) for name, module in loaded.items() if hasattr(module, "__version__")}
        self.recorder.note("versions", {"versions": versions}, pin=tuple(versions))


def device_memory() -> int | None:
    """The allocator's own count, which needs no synchronisation and creates no CUDA context."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return None
    current: int | None = cuda.memory_stats_as_nested_dict().get("allocated_bytes", {}).get("all", {}).get("current")
    return current
