"""The job that some configuration files describe together."""

from __future__ import annotations

from typing import Any

from zerowatch._check.config import Config, Kind, whole
from zerowatch._check.configs import Configs
from zerowatch._check.scope import Scope
from zerowatch._known.releases import Release, Releases

_CHECKPOINTS_BY_DEFAULT = Release("trl", "0.22.0")
_GENERATION_KEYS = (
    "num_generations",
    "max_completion_length",
    "use_vllm",
    "reward_funcs",
    "ds3_gather_for_generation",
    "response_length",
    "missing_eos_penalty",
)


class Job:
    def __init__(self, configs: Configs, versions: dict[str, str], ranks: int | None, rows: int | None) -> None:
        def of(kind: Kind) -> Config:
            return configs.by_kind.get(kind) or Config("", kind, {})

        self.deepspeed = of("deepspeed")
        self.accelerate = of("accelerate")
        self.trainer = of("trainer")
        self.framework = configs.framework
        self.missing = configs.missing
        self.has_foreign_block = configs.has_foreign_block
        self.notes: list[str] = []
        self.scope = Scope()
        self.versions = versions
        self.rows = rows
        self.ranks = ranks or whole(self.trainer.get("num_processes", self.accelerate.get("num_processes")))

    def is_before(self, release: Release) -> bool:
        return release.is_newer_than(self.versions)

    def is_from(self, release: Release) -> bool:
        return release.is_reached_by(self.versions)

    def has(self, releases: Releases) -> bool:
        return releases.include(self.versions)

    @property
    def stage(self) -> int | None:
        """None without DeepSpeed."""
        stages = (self.deepspeed.get("zero_optimization.stage"), self.accelerate.get("deepspeed_config.zero_stage"))
        return next(
            (whole(stage) for stage in stages if whole(stage) is not None), 0 if self.deepspeed.values else None
        )

    @property
    def accumulation(self) -> int:
        key = "gradient_accumulation_steps"
        values = (self.trainer.get(key), self.deepspeed.get(key), self.accelerate.get(f"deepspeed_config.{key}"))
        return next(filter(None, map(whole, values)), 1)

    @property
    def micro_batch(self) -> int | None:
        given = whole(self.trainer.get("per_device_train_batch_size")) or whole(
            self.deepspeed.get("train_micro_batch_size_per_gpu")
        )
        return given or (8 if self.trainer.values else None)  # Trainer's default

    @property
    def generates(self) -> bool:
        return any(self.trainer.get(key) is not None for key in _GENERATION_KEYS)

    @property
    def is_under_trl(self) -> bool:
        """A framework brings its own trainers and defaults."""
        return bool(self.trainer.values) and self.framework is None

    def zero(self, key: str) -> Any:
        """DeepSpeed takes each `stage3_` key without that prefix too."""
        section = "zero_optimization"
        return self.deepspeed.get(f"{section}.{key}", self.deepspeed.get(f"{section}.{key.removeprefix('stage3_')}"))

    @property
    def uses_peft(self) -> bool:
        return self.trainer.get("use_peft") is True

    @property
    def checkpoints_activations(self) -> bool:
        given = self.trainer.get("gradient_checkpointing", self.trainer.get("activation_checkpointing"))
        return given is True or (given is None and self.is_under_trl and self.is_from(_CHECKPOINTS_BY_DEFAULT))

    @property
    def offloads(self) -> bool:
        devices = [self.deepspeed.get(f"zero_optimization.offload_{what}.device") for what in ("optimizer", "param")]
        devices += [self.accelerate.get(f"deepspeed_config.offload_{what}_device") for what in ("optimizer", "param")]
        return any(device in ("cpu", "nvme") for device in devices)
