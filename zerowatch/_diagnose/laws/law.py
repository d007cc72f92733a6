"""The laws of a sound ZeRO-3 job, and what a check of one can answer. An exception is usually the echo of a breach."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import ClassVar


class Law(enum.Enum):
    SAME_BUILD = "ranks build the same parameters, buffers and process groups"
    SAME_COLLECTIVES = "ranks issue the same collectives"
    ONE_BACKWARD = "each forward gets one backward, which reaches its modules"
    WHOLE_WEIGHTS = "weights are whole when they are used"
    HOOKED_MODEL = "the model that runs is the one that a live engine hooked"
    OPERANDS_AGREE = "operands agree in device, dtype and autograd state"
    WHOLE_CHECKPOINT = "what is loaded is what was saved, and a resumed run goes on where it stopped"
    AS_ASKED = "what was asked for is what the engine does"
    LEARNS = "loss and gradients are finite, every trainable weight is trained, and the job learns"
    STEADY = "memory is flat from step to step, and ranks take about the same time"

    @property
    def code(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass
class Breach:
    """Each kind of breach is a subclass, with the facts that show it."""

    LAW: ClassVar[Law]
    rank: int
    event: int  # the position in that rank's stream
    subject: str  # the weight, module, tensor or checkpoint


@dataclass
class Held:
    pass


@dataclass
class Unknown:
    why: str
    suspects: list[Breach] = field(default_factory=list)  # the state fits these, and also has an innocent reading


Verdict = list[Breach] | Held | Unknown
