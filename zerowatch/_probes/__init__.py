"""The only code that touches torch, DeepSpeed, accelerate and transformers. It records facts and judges nothing.

Looking must not touch: a probe never imports those libraries, reads a tensor's values, asks a module for a weight
by attribute (that can start a gather), keeps a model alive or sets an attribute on one.
"""

from zerowatch._probes import (
    changes,
    collectives,
    coordinator,
    data,
    deep,
    engine,
    failures,
    functional,  # noqa: F401  (it adds to the collectives probe)
    gathers,
    generation,
    module_trace,
    trainer,
    weights,
)

PROBES = tuple(
    module.probe
    for module in (
        module_trace,
        coordinator,
        engine,
        gathers,
        trainer,
        generation,
        collectives,
        data,
        weights,
        changes,
        deep,
        failures,
    )
)
