"""The DeepSpeed engines of this process, by number."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

from zerowatch._format import notes
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.attached import Attached
from zerowatch._record.tracking.models import Models
from zerowatch._record.tracking.sites import Sites


@dataclass
class EngineState:
    number: int
    model: int
    hooks: int = 0  # forward hooks, when they were last counted
    backwards: int = 0  # since the last optimizer step. The engine's own counter changes meaning between versions.
    steps: int = 0
    trains: bool = False
    trace_modes: dict[str, str] = field(default_factory=dict)  # by coordinator

    @property
    def prefetches(self) -> bool:
        return "COMPLETE" in self.trace_modes.values()


class Engines:
    def __init__(self, recorder: Recorder, sites: Sites, models: Models) -> None:
        self._recorder = recorder
        self._sites = sites
        self._models = models
        self._numbers = itertools.count()
        self.by_engine: Attached[EngineState] = Attached()
        self.by_offload: Attached[EngineState] = Attached()  # a ZeRO-3 engine's DeepSpeedZeRoOffload owns its hooks

    def new_state(self, model: Any) -> EngineState:
        return EngineState(next(self._numbers), self._models.adopt(model).number)

    def adopt_offload(self, offload: Any) -> EngineState:
        """It stands for its engine, which may not be fully built yet."""
        return self.by_offload.get(offload) or self.by_offload.put(offload, self.new_state(offload.module))

    def set_trace_mode(self, engine: EngineState, coordinator: str, mode: str) -> None:
        engine.trace_modes[coordinator] = mode
        self._recorder.tracer.do_all_prefetch = all(state.prefetches for _, state in self.by_offload.items())

    def count_hooks(self) -> None:
        """Hook removal has no method to wrap, so the count is looked at wherever it may have changed."""
        for offload, engine in self.by_offload.items():
            count = len(vars(offload).get("forward_hooks", ()))
            if engine.hooks and not count:
                site = self._sites.here()
                self._recorder.note(notes.HooksRemoved(engine=engine.number, site=site), pin=(engine.number, site))
            engine.hooks = count
