"""Reads a job's configuration files, and follows those that they name."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zerowatch._check import frameworks
from zerowatch._check.config import Config, Kind
from zerowatch._check.parsing import parse_file, parse_json
from zerowatch._errors import UnreadableInput

_ACCELERATE_KEYS = {"compute_environment", "distributed_type", "deepspeed_config", "num_machines"}
_DEEPSPEED_KEY = re.compile(r"zero_?opt|zero$|zero_allow|train_(micro_)?batch_size", re.IGNORECASE)
_TRAINER_KEY = re.compile(
    r"per_device_|model_name|output_dir|learning_rate|dataset|max_steps|num_train|^deepspeed$|gradient_|"
    r"num_generations|use_vllm|^bf16$"
)
_ONLY_OF_A_TRAINER = re.compile(r"per_device_|model_name_or_path|output_dir|^deepspeed$")
_OF_TRANSFORMERS = re.compile(r"per_device_|model_name_or_path")
_ONLY_OF_DEEPSPEED = {"optimizer", "scheduler", "steps_per_print", "wall_clock_breakdown", "gradient_clipping"}


def _kind(path: str, values: Any, is_json: bool) -> Kind:
    if not isinstance(values, dict) or not values:
        raise UnreadableInput(
            f"{path}:1: expected keys with values, and found {'nothing' if not values else 'something else'}"
        )
    keys = set(map(str, values))
    if "zero_optimization" in keys:
        return "deepspeed"
    if keys & _ACCELERATE_KEYS and not any(key.startswith("per_device_") for key in keys):
        return "accelerate"
    if frameworks.framework_of(values) or any(map(_ONLY_OF_A_TRAINER.search, keys)):
        return "trainer"
    if any(map(_DEEPSPEED_KEY.match, keys)) or isinstance(values.get("bf16", values.get("fp16")), dict):
        return "deepspeed"
    if is_json and keys & {*_ONLY_OF_DEEPSPEED, "gradient_accumulation_steps"}:
        return "deepspeed"
    if any(map(_TRAINER_KEY.search, keys)):
        return "trainer"
    raise UnreadableInput(f"{path}:1: none of its keys is one of DeepSpeed's, accelerate's or a trainer's")


def read_config(path: str, kind: Kind | None = None) -> Config:
    parsed = parse_file(path)
    if kind is None or not isinstance(parsed.values, dict):
        kind = _kind(path, parsed.values, parsed.is_json)
    return Config(path, kind, parsed.values, parsed)


def _find(name: str, beside: str) -> str | None:
    """A path is from where the job is started: here, or the project's root, which is above the file that names it."""
    folders = [Path(), *Path(beside).parents, *Path(beside).absolute().parents]
    return next((str(folder / name) for folder in folders if os.path.isfile(folder / name)), None)


def _has_foreign_block(trainer: Config) -> bool:
    """Other frameworks put settings of their own under `deepspeed`, and make DeepSpeed's configuration from them."""
    block = trainer.get("deepspeed")
    if not block or isinstance(block, str):
        return False
    if frameworks.framework_of(trainer.values) or any(_OF_TRANSFORMERS.match(str(key)) for key in trainer.values):
        return False
    return not (isinstance(block, dict) and "zero_optimization" in block)


@dataclass
class Configs:
    by_kind: dict[Kind, Config] = field(default_factory=dict)
    framework: frameworks.Framework | None = None
    missing: list[tuple[Config, str, Kind]] = field(default_factory=list)  # who names it, by which key
    has_foreign_block: bool = False

    def add(self, config: Config) -> None:
        known = self.by_kind.setdefault(config.kind, config)
        if Path(known.path).resolve() != Path(config.path).resolve():
            raise UnreadableInput(
                f"{known.path} and {config.path} are both {config.kind} configurations; check one job at a time"
            )

    def _held_or_preset(self, config: Config, target: Any, kind: Kind) -> Any:
        if isinstance(target, str) and target.lstrip().startswith("{"):
            return parse_json(config.path, target, target.encode(errors="replace")).values
        if kind == "accelerate" and re.fullmatch(r"(deepspeed_)?zero[123]", str(target)):  # one of TRL's own
            settings = {"zero_stage": int(target[-1]), "zero3_save_16bit_model": True}
            return {"distributed_type": "DEEPSPEED", "deepspeed_config": settings}
        if kind == "accelerate" and target in ("single_gpu", "multi_gpu", "fsdp1", "fsdp2"):
            return {"distributed_type": "MULTI_GPU"}
        preset = frameworks.swift_preset(target) if self.framework == "ms-swift" else None
        return preset or target

    def follow(self, owner: Kind, key: str, kind: Kind) -> None:
        """Read a configuration that another one names or holds, unless one of that kind was given."""
        config = self.by_kind.get(owner)
        target = config and config.get(key)
        if config is None or not target or kind in self.by_kind or target == "none":
            return
        target = self._held_or_preset(config, target, kind)
        if isinstance(target, dict):
            self.by_kind[kind] = config.part(key, kind, target)
        elif found := _find(str(target), config.path):
            self.by_kind[kind] = read_config(found, kind)
        else:
            self.missing.append((config, key, kind))


def read_configs(paths: Sequence[str], ranks: int | None) -> Configs:
    configs = Configs()
    for path in paths:
        configs.add(read_config(path))
    if trainer := configs.by_kind.get("trainer"):
        configs.framework = frameworks.translate(trainer, ranks)
        configs.has_foreign_block = _has_foreign_block(trainer)
    configs.follow("trainer", "accelerate_config", "accelerate")
    if not configs.has_foreign_block:
        configs.follow("trainer", "deepspeed", "deepspeed")
    configs.follow("accelerate", "deepspeed_config.deepspeed_config_file", "deepspeed")
    return configs
