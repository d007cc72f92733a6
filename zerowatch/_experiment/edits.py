"""A change as the edit that the user makes: a diff for a configuration file, an argument, or a pip command."""

from __future__ import annotations

import contextlib
import copy
import difflib
import json
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hjson
import yaml

from zerowatch._check.config import Config, Kind
from zerowatch._check.configs import read_configs
from zerowatch._errors import UnreadableInput
from zerowatch._experiment.candidates import Choices
from zerowatch._known.advice import REENTRANT, WITHOUT_INIT, Change

_IN_ACCELERATES_FILE = {
    "zero_optimization.offload_optimizer.device": "offload_optimizer_device",
    "zero_optimization.offload_param.device": "offload_param_device",
    "gradient_clipping": "gradient_clipping",
    "gradient_accumulation_steps": "gradient_accumulation_steps",
}
_SCALAR = r"""("[^"]*"|'[^']*'|[^\s,#}{\[\]]+)"""
_LONGEST_LINE = 200


@dataclass(frozen=True)
class Edit:
    text: str
    diff: str = ""


def _with_value(values: Any, path: list[str], value: object) -> Any:
    edited = section = copy.deepcopy(values)
    for key in path[:-1]:
        section = section.setdefault(key, {})
    section[path[-1]] = value
    return edited


def _drafts(lines: list[str], path: list[str], value: object, is_json: bool) -> list[list[str]]:
    """Each way to put the value on a line that has its key, or on a new line below its parent's."""
    drafts = []
    text = json.dumps(value)
    for place, line in enumerate(lines):
        edited = re.sub(rf"""(\b{re.escape(path[-1])}["']?\s*:\s*){_SCALAR}""", lambda found: found[1] + text, line)
        if edited != line and len(line) < _LONGEST_LINE:
            drafts.append([*lines[:place], edited, *lines[place + 1 :]])
        if len(path) > 1 and re.search(rf"""\b{re.escape(path[-2])}["']?\s*:\s*{{?\s*$""", line) and lines[place + 1 :]:
            indent = re.split(r"\S", lines[place + 1])[0]
            entry = f'"{path[-1]}": {text},' if is_json else f"{path[-1]}: {text}"
            drafts.append([*lines[: place + 1], indent + entry + "\r" * line.endswith("\r"), *lines[place + 1 :]])
    return drafts if is_json or len(path) > 1 else [*drafts, [*lines, f"{path[0]}: {text}"]]


def _diff(config: Config, path: list[str], value: object) -> str:
    """Empty unless the edited text reads as the old one with just that value changed."""
    text = Path(config.path).read_bytes().decode(errors="replace")
    lines = text.removesuffix("\n").split("\n")
    is_json = bool(config.file and config.file.is_json)

    def load(lines: list[str]) -> Any:
        return (hjson.loads if is_json else yaml.safe_load)("\n".join(lines).removeprefix("\ufeff"))

    for draft in _drafts(lines, path, value, is_json):
        with contextlib.suppress(ValueError, TypeError, AttributeError, yaml.YAMLError):
            if json.dumps(load(draft), sort_keys=True) == json.dumps(
                _with_value(load(lines), path, value), sort_keys=True
            ):
                diff = list(difflib.unified_diff(lines, draft, config.path, config.path, n=1, lineterm=""))
                shows_the_end = not text.endswith("\n") and diff[-1] == f" {lines[-1]}"
                return "\n".join(diff + ["\\ No newline at end of file"] * shows_the_end)
    return ""


def _in_file(config: Config, name: str, value: object) -> Edit:
    if value is None:
        return Edit(f"remove {name} from {config.path}")
    path = [*config.within, *config.name(name).split(".")]
    diff = "" if name in config.implied else _diff(config, path, value)  # a framework may word its value otherwise
    return Edit(f"set {name} to {json.dumps(value)} in {config.path}", diff)


@dataclass
class Editor:
    command: list[str]
    files: list[str]
    choices: Choices

    def _config(self, kind: Kind) -> Config | None:
        for files in (self.files, *([file] for file in self.files)):  # some may be data
            try:
                if config := read_configs(files, None).by_kind.get(kind):
                    return config
            except UnreadableInput:
                continue
        return None

    def _at(self, topic: str) -> str:
        line = self.choices.of(topic).get("line")
        return f" ({os.path.relpath(line)})" if line else ""

    def _flag(self, name: str) -> str | None:
        flags = (word.partition("=")[0] for word in self.command)
        return next((flag for flag in flags if flag.replace("-", "_") == f"__{name}"), None)

    def _of_accelerate(self, name: str, value: object) -> Edit:
        if flag := self._flag(name):
            return Edit(f"give accelerate {flag} {str(value).lower()}")
        if config := self._config("accelerate"):
            return _in_file(config, f"deepspeed_config.{name}", value)
        return Edit(f"set {name} to {json.dumps(value)} in accelerate's DeepSpeed settings")

    def _of_deepspeed(self, change: Change) -> Edit:
        if config := self._config("deepspeed"):
            return _in_file(config, change.name, change.value)
        what = (
            f"remove {change.name} from"
            if change.value is None
            else f"set {change.name} to {json.dumps(change.value)} in"
        )
        if not self._config("accelerate"):
            return Edit(f"{what} the DeepSpeed configuration")
        if change.name in _IN_ACCELERATES_FILE:
            return self._of_accelerate(_IN_ACCELERATES_FILE[change.name], change.value)
        return Edit(f"{what} a DeepSpeed JSON file, and name that as deepspeed_config_file in accelerate's file")

    def _of_a_call(self, change: Change) -> Edit:
        name, _, key = change.name.partition(".")
        value = {key: change.value} if key else change.value
        if flag := self._flag(name):
            shown = shlex.quote(json.dumps(value) if key else str(value))
            return Edit(f"leave {flag} out of the command" if value is None else f"pass {flag} {shown}")
        config = self._config("trainer")
        if config and (change.kind == "trainer" or config.get(name) is not None):
            return _in_file(config, change.name, change.value)
        owner = f"{self.choices.of(change.kind).get('owner')}{self._at(change.kind)}"
        return Edit(f"leave {name} out of {owner}" if value is None else f"give {name}={value!r} to {owner}")

    def edit(self, change: Change) -> Edit:
        if change.kind == "release":
            return Edit(f"pip install {change.name}{change.value}")
        if change.kind == "variable":
            return Edit(f"export {change.name}={shlex.quote(str(change.value))}")
        if change.kind == "leaf" and change.value:
            return Edit(f"call deepspeed.utils.set_z3_leaf_modules(model, [{change.name}]) before the engine is built")
        if change.kind == "leaf":
            return Edit(f"do not make {change.name} a leaf module")
        if change == WITHOUT_INIT:
            how = "before the training arguments" if self.choices.of("trainer") else "outside zero.Init"
            return Edit(f"build the model{self._at('init')} {how}")
        if change.name == REENTRANT:
            return Edit(f"give use_reentrant={change.value} to torch's checkpoint{self._at('checkpoint')}")
        if change.kind == "accelerate":
            return self._of_accelerate(change.name, change.value)
        return self._of_deepspeed(change) if change.kind == "deepspeed" else self._of_a_call(change)
