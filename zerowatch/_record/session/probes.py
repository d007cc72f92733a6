"""The probes that a recording process has."""

from typing import Any

from zerowatch._record.hooks.probe import Probe
from zerowatch._record.integrations import (
    accelerate,
    deep,
    deepspeed_blind_spots,
    deepspeed_changes,
    deepspeed_checkpoints,
    deepspeed_coordinator,
    deepspeed_curves,
    deepspeed_engine,
    deepspeed_gathers,
    deepspeed_gradients,
    deepspeed_modules,
    deepspeed_setup,
    deepspeed_updates,
    exceptions,
    loading,
    origins,
    peft,
    placeholders,
    torch_collectives,
    torch_data,
    torch_functional,  # noqa: F401  (it adds to the collectives probe)
    torch_groups,
    transformers_generation,
    transformers_trainer,
    trl,
    usage,
    weights,
)
from zerowatch._settings import is_deep

PROBES: list[Probe[Any]] = [
    deepspeed_modules.probe,
    deepspeed_coordinator.probe,
    deepspeed_engine.probe,
    deepspeed_curves.probe,
    deepspeed_gradients.probe,
    deepspeed_updates.probe,
    origins.probe,
    usage.probe,
    deepspeed_gathers.probe,
    deepspeed_setup.probe,
    deepspeed_checkpoints.probe,
    deepspeed_blind_spots.probe,
    transformers_trainer.probe,
    accelerate.probe,
    trl.probe,
    transformers_generation.probe,
    torch_collectives.probe,
    torch_groups.probe,
    torch_data.probe,
    weights.probe,
    placeholders.probe,
    loading.probe,
    peft.probe,
    deepspeed_changes.probe,
    exceptions.probe,
]
if is_deep():
    PROBES.append(deep.probe)
