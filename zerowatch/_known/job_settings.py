"""What a job has set already, so that advice neither repeats that nor clashes with it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from zerowatch._known.advice import Advice, Change
from zerowatch._known.releases import Release, Versions

_PINS_BY_DEFAULT = Release("deepspeed", "0.19.5")
_HAS_SAMPLING_STRATEGY = Release("transformers", "5.2.0")
_HAS_GATHER_SETTING = Release("trl", "0.15.0")


@dataclass(frozen=True)
class JobSettings:
    versions: Versions = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    trainer: Mapping[str, Any] = field(default_factory=dict)  # its arguments
    deepspeed: Mapping[str, Any] = field(default_factory=dict)  # the configuration of the engine that trains

    @property
    def uses_vllm(self) -> bool:
        """TRL imports vLLM wherever it is installed, so a trainer's own word counts first."""
        return bool(self.trainer.get("use_vllm", not self.trainer and "vllm" in self.versions))

    @property
    def can_generate_ungathered(self) -> bool:
        """Whether ds3_gather_for_generation=False is a change that the job can make. TRL rules it out with vLLM."""
        is_gathering = self.trainer.get("ds3_gather_for_generation", not self.trainer)
        return bool(is_gathering) and not self.uses_vllm and not _HAS_GATHER_SETTING.is_newer_than(self.versions)

    @property
    def expand_segments(self) -> str | None:
        """The advice to do so. None if it is done already."""
        # torch reads the first of these that is set, and releases before 2.9 know only the first.
        names = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
        name = next((name for name in names if name in self.variables), names[0])
        if Release("torch", "2.9").is_newer_than(self.versions):
            name = names[0]
        value = self.variables.get(name, "")
        if re.search(r"expandable_segments\s*:\s*True", value):
            return None
        text = f"add expandable_segments:True to {name}" if value else f"set {name}=expandable_segments:True"
        return Advice(text, Change("variable", name, f"{value},expandable_segments:True".lstrip(",")))

    @property
    def group_by_length(self) -> str | None:
        """The trainer's argument that does so. None if it is set already, or there is no trainer."""
        strategy = self.trainer.get("train_sampling_strategy")
        if not self.trainer or self.trainer.get("group_by_length") or strategy == "group_by_length":
            return None
        if _HAS_SAMPLING_STRATEGY.is_reached_by(self.versions):
            return 'train_sampling_strategy="group_by_length"'
        return "group_by_length=True"

    def _offload(self, section: str) -> Mapping[str, Any]:
        setting = (self.deepspeed.get("zero_optimization") or {}).get(section)
        return setting if isinstance(setting, dict) else {}

    def offloaded_to(self, section: str) -> str | None:
        """`section` is offload_optimizer or offload_param."""
        device = self._offload(section).get("device")
        return device if device in ("cpu", "nvme") else None

    def pins(self, section: str) -> bool:
        return bool(self._offload(section).get("pin_memory", _PINS_BY_DEFAULT.is_reached_by(self.versions)))
