"""The laws of a sound ZeRO-3 job. An exception is usually the echo of one that broke earlier."""

import enum


class Law(enum.Enum):
    SAME_BUILD = "ranks build the same parameters and process groups"
    SAME_COLLECTIVES = "ranks issue the same collectives"
    ONE_BACKWARD = "each forward gets one backward, which reaches its modules"
    WHOLE_WEIGHTS = "weights are whole when they are used"
    HOOKED_MODEL = "the model that runs is the one that the engine hooked"
    OPERANDS_AGREE = "operands agree in device, dtype and autograd state"
    WHOLE_CHECKPOINT = "what is loaded is what was saved"
    LEARNS = "loss and gradients are finite, every trainable weight is trained, and steps are taken"
    STEADY = "memory is flat from step to step, and ranks take about the same time"
