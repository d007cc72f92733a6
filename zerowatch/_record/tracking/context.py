"""What every integration is given: the recorder, and the numbering of what several of them refer to."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass

from zerowatch._format import layout, notes
from zerowatch._format.parts import DataKind, SavedState
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.batches import Batches
from zerowatch._record.tracking.clock import Clock
from zerowatch._record.tracking.engines import Engines
from zerowatch._record.tracking.footprint import Footprint
from zerowatch._record.tracking.inputs import InputShapes
from zerowatch._record.tracking.lanes import Lanes
from zerowatch._record.tracking.memory import Memory
from zerowatch._record.tracking.models import Models
from zerowatch._record.tracking.passes import Passes
from zerowatch._record.tracking.phases import Phases
from zerowatch._record.tracking.sites import Sites


@dataclass
class TrainingLoop:
    has_trainer: bool = False  # while a Trainer trains, its count of steps rules
    on_event: Callable[[str], None] = lambda _: None  # a trainer's events, and on_engine_step
    before_step: Callable[[], None] = lambda: None  # an optimizer's
    checkpoint: SavedState | None = None  # the latest that was saved or loaded
    trainer_data: tuple[int, DataKind] | None = None  # the id of the dataset in a Trainer's loader, and what it is
    is_model_parallel: bool = False  # ranks exchange activations, or share a batch by design


class Context:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.tracer = recorder.tracer
        self.rank = recorder.header.rank
        self.memory = Memory()
        self.sites = Sites(recorder)
        self.models = Models(recorder)
        self.engines = Engines(recorder, self.sites, self.models)
        self.passes = Passes()
        self.lanes = Lanes(recorder)
        self.inputs = InputShapes()
        self.batches = Batches(recorder)
        self.clock = Clock(recorder.tracer)
        self.footprint = Footprint(recorder, self.memory)
        self.phases = Phases(recorder, self.sites, self.clock, self.footprint)
        self.loop = TrainingLoop()

    def note_versions(self) -> None:
        versions = loaded_versions()
        self.recorder.note(notes.Versions(versions=versions), pin=tuple(versions))


def loaded_versions() -> dict[str, str]:
    loaded = {name: sys.modules[name] for name in layout.LIBRARIES if name in sys.modules}
    return {name: str(module.__version__) for name, module in loaded.items() if hasattr(module, "__version__")}
