"""The phases that are open, such as train > forward."""

from __future__ import annotations

import sys
from collections.abc import Callable

from zerowatch._format import layout, tables
from zerowatch._format.layout import PhaseName
from zerowatch._format.parts import MemoryUse
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.clock import PAUSES, Clock
from zerowatch._record.tracking.footprint import Footprint
from zerowatch._record.tracking.sites import Sites

Finish = Callable[[BaseException | None], None]  # called afterwards, with the exception that was raised
_PASS_PHASES = ("forward", "backward", "step")


_PART_OF_PHASE = {
    "forward": "forward",
    "backward": "backward",
    "step": "optimizer",
    "generate": "generation",
    "evaluate": "evaluation",
    "save": "saving",
}


class Phases:
    def __init__(self, recorder: Recorder, sites: Sites, clock: Clock, footprint: Footprint) -> None:
        self._recorder = recorder
        self._sites = sites
        self._clock = clock
        self._footprint = footprint
        self._is_stepping = False
        self._is_pass_unread = False  # memory was not read after some micro-batch
        self._tracer = recorder.tracer
        self._numbers: dict[tuple[str, int, bool, int | None], int] = {}
        self._names: dict[int, str] = {}
        self.begun = 0  # so far, gathers aside

    def open_names(self) -> list[str]:
        return [self._names[phase] for phase in self._recorder.open_phases]

    def has_begun(self, *names: str) -> bool:
        return any(name in names for name in self._names.values())

    def innermost(self) -> str | None:
        phases = self._recorder.open_phases
        return self._names[phases[-1]] if phases else None

    def _tell_tracer(self, innermost: str | None) -> None:
        self._tracer.is_in_update = innermost == "backward" or innermost == "step"
        self._tracer.is_in_gather = innermost == "gather"

    def _number(self, name: str, site: int, engine: int | None) -> int:
        grad = sys.modules["torch"].is_grad_enabled()
        number = self._numbers.get((name, site, grad, engine))
        if number is None:
            number = self._numbers[name, site, grad, engine] = len(self._numbers) + 1
            self._names[number] = name
            self._recorder.define("names", tables.Phase(id=number, name=name, site=site, grad=grad, engine=engine))
        return number

    def enter(
        self, name: PhaseName, engine: int | None = None, site: int | None = None, part: str | None = None
    ) -> Finish:
        """Record that a phase begins, and return the function that ends it. `part` overrules its part of the step."""
        recorder = self._recorder
        clock = self._clock
        footprint = self._footprint
        site = self._sites.here() if site is None else site
        phase = self._number(name, site, engine)
        part = part or _PART_OF_PHASE.get(name)
        outer = clock.begin(part) if part else None
        if outer and (part in PAUSES or footprint.traced_steps):
            footprint.read(outer, site)
        is_brief = name == "gather"  # there can be one for every weight in every step
        if not is_brief:
            recorder.cut()
            self.begun += 1
            self._tracer.fetched = None
        if name in _PASS_PHASES:
            self._tracer.depth = 0
        recorder.open_phases.append(phase)
        self._tell_tracer(name)
        recorder.emit(layout.PHASE | phase << layout.INDEX_SHIFT)

        def leave(error: BaseException | None) -> None:
            recorder.open_phases.remove(phase)
            self._tell_tracer(self.innermost())
            kind = layout.PHASE_END if error is None else layout.PHASE_RAISED
            recorder.emit(kind | phase << layout.INDEX_SHIFT)
            if is_brief:
                return
            if error is not None:
                self._tracer.depth = 0
            self._read_memory(name, part if outer else None, site)
            if outer:
                clock.switch(outer)

        return leave

    def _read_memory(self, name: str, part: str | None, site: int) -> None:
        """Once a step is enough for a pass, however many micro-batches the step has."""
        footprint = self._footprint
        sampled = self._recorder.summary.memory
        is_due = self._is_stepping if name == "step" else name not in sampled
        if not (is_due or part in PAUSES or (part and footprint.traced_steps)):
            self._is_pass_unread = self._is_pass_unread or part is not None
            return
        levels = footprint.read(part or self._clock.part, site)
        self._is_pass_unread = self._is_stepping = False
        sampled.setdefault(name, MemoryUse(levels.resident, levels.device))

    def begin_optimizer_step(self) -> None:
        """A `step` phase is opened for each micro-batch, and only some of them take a step."""
        self._is_stepping = True
        if self._is_pass_unread:
            self._footprint.read("backward", 0)
