"""TRL's use of vLLM. That traffic passes no ProcessGroup, so the phase is all that can be known about it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from zerowatch._format.layout import PhaseName
from zerowatch._record.hooks.probe import stateless_probe
from zerowatch._record.tracking.phases import Finish

probe = stateless_probe("trl")


def _phase(name: PhaseName) -> Callable[..., Finish]:
    return lambda context, /, *_, **__: context.phases.enter(name)


@probe.on_import("trl.generation.vllm_generation")
def _attach(module: Any) -> None:
    phases: dict[str, PhaseName] = {"sync_weights": "weight-sync", "generate": "generate"}
    for method, phase in phases.items():
        if hasattr(getattr(module, "VLLMGeneration", None), method):
            probe.wrap(module.VLLMGeneration, method, _phase(phase))
