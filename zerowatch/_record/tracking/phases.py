"""The phases that are open, such as train > forward."""

from __future__ import annotations

import sys
from collections.abc import Callable

from zerowatch._format import layout, tables
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.memory import Memory
from zerowatch._record.tracking.passes import Fetch, Passes
from zerowatch._record.tracking.sites import Sites

Finish = Callable[[BaseException | None], None]  # called afterwards, with the exception that was raised
_PASS_PHASES = ("forward", "backward", "step")


class Phases:
    def __init__(self, recorder: Recorder, sites: Sites, memory: Memory, passes: Passes, fetch: Fetch) -> None:
        self._recorder, self._sites, self._memory = recorder, sites, memory
        self._passes, self._fetch = passes, fetch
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

    def _number(self, name: str, site: int, engine: int | None) -> int:
        grad = sys.modules["torch"].is_grad_enabled()
        number = self._numbers.get((name, site, grad, engine))
        if number is None:
            number = self._numbers[name, site, grad, engine] = len(self._numbers) + 1
            self._names[number] = name
            self._recorder.define("names", tables.Phase(id=number, name=name, site=site, grad=grad, engine=engine))
        return number

    def enter(self, name: str, engine: int | None = None, site: int | None = None) -> Finish:
        """Record that a phase begins, and return the function that ends it."""
        recorder = self._recorder
        phase = self._number(name, self._sites.here() if site is None else site, engine)
        is_brief = name == "gather"  # there can be one for every weight in every step
        if not is_brief:
            recorder.cut()
            self.begun += 1
            self._fetch.parameters = None
        if name in _PASS_PHASES:
            self._passes.depth = 0
        recorder.open_phases.append(phase)
        recorder.emit(layout.PHASE | phase << layout.INDEX_SHIFT)

        def leave(error: BaseException | None) -> None:
            recorder.open_phases.remove(phase)
            kind = layout.PHASE_END if error is None else layout.PHASE_RAISED
            recorder.emit(kind | phase << layout.INDEX_SHIFT)
            if is_brief:
                return
            if error is not None:
                self._passes.depth = 0
            if name not in recorder.summary.memory:  # once a step is enough, however many micro-batches it has
                recorder.summary.memory[name] = self._memory.use()

        return leave
