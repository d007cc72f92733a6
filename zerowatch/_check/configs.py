"""Reads DeepSpeed, accelerate and TRL configuration files, as their own loaders do."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import hjson
import yaml

from zerowatch._diagnose.findings.finding import Frame, Site
from zerowatch._errors import UnreadableInput

Kind = Literal["deepspeed", "accelerate", "trainer"]
_LARGEST = 1 << 20
_ACCELERATE_KEYS = {"compute_environment", "distributed_type", "deepspeed_config", "num_machines"}
_DEEPSPEED_KEY = re.compile(r"zero|train_(micro_)?batch_size", re.IGNORECASE)
_TRAINER_KEY = re.compile(
    r"per_device_|model_name|output_dir|learning_rate|dataset|max_steps|num_train|^deepspeed$|gradient_|"
    r"num_generations|use_vllm|^bf16$"
)
_MISSING_SPACE = re.compile(r"^([ \t]*[A-Za-z_]\w*):(?=[^\s/])", re.MULTILINE)


@dataclass
class Config:
    path: str
    kind: Kind
    values: dict[str, Any]
    key_line: Callable[[list[str]], int]  # of a key, by its path
    repairs: list[tuple[int, str]] = field(default_factory=list)  # (line, key) where a colon lacked its space

    def get(self, dotted: str, default: Any = None) -> Any:
        value: Any = self.values
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return default if value is None else value

    def site(self, dotted: str) -> Site:
        return Site(dotted, [Frame(self.path, self.key_line(dotted.split(".")), "")])

    def part(self, key: str, kind: Kind, values: dict[str, Any]) -> Config:
        """The configuration that one of its keys holds, or names."""
        return Config(self.path, kind, values, lambda keys: self.key_line([*key.split("."), *keys]))


def _yaml_key_line(text: str, keys: list[str]) -> int:
    """Of the last of these keys that the file has."""
    node, line = yaml.compose(text, yaml.SafeLoader), 1
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        entries = {name.value: (name, value) for name, value in pairs if isinstance(name, yaml.ScalarNode)}
        if key not in entries:
            break
        name, node = entries[key]
        line = name.start_mark.line + 1
    return line


def _json_key_line(text: str, keys: list[str]) -> int:
    """Neither json nor hjson says where it found a key."""
    line_start = 0
    for key in keys:
        pattern = re.compile(rf"^(?![ \t]*(#|//)).*?\b{re.escape(key)}['\"]?\s*:", re.MULTILINE)
        if found := pattern.search(text, line_start):
            line_start = found.start()
    return text.count("\n", 0, line_start) + 1


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise KeyError(next(key for place, key in enumerate(keys) if key in keys[:place]))
    return dict(pairs)


def _parse_json(path: str, text: str) -> Any:
    try:
        return hjson.loads(text, object_pairs_hook=_without_duplicates)
    except hjson.HjsonDecodeError as error:
        raise UnreadableInput(f"{path}:{error.lineno}: {error.msg}") from error
    except KeyError as error:
        line = text.count("\n", 0, max(0, text.rfind(error.args[0]))) + 1
        raise UnreadableInput(f"{path}:{line}: the key {error} appears twice, which DeepSpeed refuses") from error
    except IndexError as error:  # hjson, at an unexpected end
        raise UnreadableInput(f"{path}:{text.count(chr(10)) + 1}: the file ends in the middle of a value") from error


def _with_spaces(text: str) -> str:
    return _MISSING_SPACE.sub(r"\1: ", text)


def _parse_yaml(path: str, text: str) -> tuple[Any, list[tuple[int, str]]]:
    try:
        return yaml.safe_load(text), []
    except (yaml.YAMLError, ValueError) as error:
        # `key:value` is the usual slip, and hides nothing else, so the rest of the file is still checked.
        repairs = [
            (text.count("\n", 0, found.start()) + 1, found[1].strip()) for found in _MISSING_SPACE.finditer(text)
        ]
        if repairs:
            return _parse_yaml(path, _with_spaces(text))[0], repairs
        mark = getattr(error, "problem_mark", None)
        raise UnreadableInput(
            f"{path}:{mark.line + 1 if mark else 1}: {getattr(error, 'problem', None) or error}"
        ) from error


def _kind(path: str, values: Any, is_json: bool) -> Kind:
    if not isinstance(values, dict) or not values:
        raise UnreadableInput(
            f"{path}:1: expected keys with values, and found {'nothing' if not values else 'something else'}"
        )
    keys = set(map(str, values))
    if keys & _ACCELERATE_KEYS and not any(key.startswith("per_device_") for key in keys):
        return "accelerate"
    if any(_DEEPSPEED_KEY.match(key) for key in keys) or isinstance(values.get("bf16", values.get("fp16")), dict):
        return "deepspeed"
    if any(map(_TRAINER_KEY.search, keys)):
        return "trainer"
    if is_json:
        return "deepspeed"
    raise UnreadableInput(f"{path}:1: none of its keys is one of DeepSpeed's, accelerate's or a trainer's")


def read_config(path: str) -> Config:
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST + 1)
        text = data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UnreadableInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _LARGEST or "\0" in text:
        raise UnreadableInput(f"{path} is not a configuration file: it is binary, or over 1 MB")
    suffix = Path(path).suffix.lower()
    is_json = suffix in (".json", ".hjson") or (
        suffix not in (".yaml", ".yml") and text.lstrip().startswith(("{", "/"))
    )
    try:
        values, repairs = (_parse_json(path, text), []) if is_json else _parse_yaml(path, text)
    except RecursionError as error:
        raise UnreadableInput(f"{path}:1: it is nested too deeply") from error
    if repairs:
        text = _with_spaces(text)
    key_line = functools.partial(_json_key_line if is_json else _yaml_key_line, text)
    return Config(path, _kind(path, values, is_json), values, key_line, repairs)


@dataclass
class Configs:
    by_kind: dict[Kind, Config] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, config: Config) -> None:
        known = self.by_kind.setdefault(config.kind, config)
        if Path(known.path).resolve() != Path(config.path).resolve():
            raise UnreadableInput(
                f"{known.path} and {config.path} are both {config.kind} configurations; check one job at a time"
            )

    def follow(self, owner: Kind, key: str, kind: Kind) -> None:
        """Read a configuration that another one names or holds, unless one of that kind was given."""
        config = self.by_kind.get(owner)
        target = config and config.get(key)
        if config is None or not target or kind in self.by_kind or target == "none":
            return
        if isinstance(target, dict):
            self.by_kind[kind] = config.part(key, kind, target)
        elif found := next(
            (p for p in (Path(str(target)), Path(config.path).parent / str(target)) if p.is_file()), None
        ):
            self.by_kind[kind] = read_config(str(found))
        elif kind == "accelerate" and re.fullmatch(r"(deepspeed_)?zero[123]", str(target)):  # one of TRL's own
            values = {
                "distributed_type": "DEEPSPEED",
                "deepspeed_config": {"zero_stage": int(target[-1]), "zero3_save_16bit_model": True},
            }
            self.by_kind[kind] = config.part(key, kind, values)
        else:
            self.notes.append(f"{config.path} names {target}, which is not here and so was not checked")


def read_configs(paths: Sequence[str]) -> Configs:
    configs = Configs()
    for path in paths:
        configs.add(read_config(path))
    configs.follow("trainer", "accelerate_config", "accelerate")
    configs.follow("trainer", "deepspeed", "deepspeed")
    configs.follow("accelerate", "deepspeed_config.deepspeed_config_file", "deepspeed")
    return configs
