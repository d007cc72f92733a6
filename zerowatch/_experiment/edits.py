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
from zerowatch._diagnose.findings.wording import some
from zerowatch._errors import UnreadableInput
from zerowatch._experiment.candidates import Choices
from zerowatch._known.advice import REENTRANT, Change

_IN_ACCELERATES_FILE = {
    "zero_optimization.offload_optimizer.device": "offload_optimizer_device",
    "zero_optimization.offload_param.device": "offload_param_device",
    "gradient_clipping": "gradient_clipping",
}
_SCALAR = r"""("[^"]*"|'[^']*'|[^\s,#}{\[\]]+)"""
_LONGEST_LINE = 200
_NEW_FILE = "deepspeed_zero3.json"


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
        lines = [os.path.relpath(facts["line"]) for facts in self.choices.all_of(topic) if facts["line"]]
        return f" ({some(lines, 6)})" if lines else ""

    def _flag(self, name: str) -> str | None:
        flags = (word.partition("=")[0] for word in self.command)
        return next((flag for flag in flags if flag.replace("-", "_") == f"__{name}"), None)

    def _of_accelerate(self, accelerate: Config, name: str, value: object) -> Edit:
        if flag := self._flag(name):
            return Edit(f"give accelerate {flag} {str(value).lower()}")
        return _in_file(accelerate, f"deepspeed_config.{name}", value)

    def _of_deepspeed(self, change: Change) -> Edit:
        if config := self._config("deepspeed"):
            return _in_file(config, change.name, change.value)
        what = (
            f"remove {change.name} from"
            if change.value is None
            else f"set {change.name} to {json.dumps(change.value)} in"
        )
        accelerate = self._config("accelerate")
        if accelerate is None or not self.choices.of("deepspeed").get("is_as_written") or change.value is None:
            return Edit(f"{what} the DeepSpeed configuration")
        if change.name in _IN_ACCELERATES_FILE:
            return self._of_accelerate(accelerate, _IN_ACCELERATES_FILE[change.name], change.value)
        return self._as_a_new_file(change, accelerate)

    def _as_a_new_file(self, change: Change, accelerate: Config) -> Edit:
        """accelerate's file has no key for it, and refuses most of its own keys beside a DeepSpeed file."""
        settings = _with_value(self.choices.of("deepspeed")["config"], change.name.split("."), change.value)
        settings.pop("steps_per_print", None)  # accelerate sets it to infinity, which JSON lacks
        if (precision := accelerate.get("mixed_precision")) in ("bf16", "fp16"):
            settings[precision] = {"enabled": True}
        lines = json.dumps(settings, indent=2).splitlines()
        return Edit(
            f"set {change.name} to {json.dumps(change.value)}. That takes a DeepSpeed file, such as the one below. In "
            f"{accelerate.path}, put deepspeed_config_file: {_NEW_FILE} in the place of zero_stage, "
            "zero3_save_16bit_model and the offload and gradient keys, and remove mixed_precision",
            "\n".join(difflib.unified_diff([], lines, os.devnull, _NEW_FILE, lineterm="")),
        )

    def _of_a_call(self, change: Change) -> Edit:
        name, _, key = change.name.partition(".")
        value = {key: change.value} if key else change.value
        owner = f"{self.choices.of(change.kind).get('owner')}{self._at(change.kind)}"
        if value is None and change.kind != "trainer":  # the script may have a default of its own for the flag
            return Edit(f"leave {name} out of {owner}")
        if flag := self._flag(name):
            shown = shlex.quote(json.dumps(value) if key else str(value))
            return Edit(f"leave {flag} out of the command" if value is None else f"pass {flag} {shown}")
        config = self._config("trainer")
        if config and (change.kind == "trainer" or config.get(name) is not None):
            return _in_file(config, change.name, change.value)
        return Edit(f"leave {name} out of {owner}" if value is None else f"give {name}={value!r} to {owner}")

    def _without_init(self) -> Edit:
        builders = {facts["builder"] for facts in self.choices.all_of("init")}
        before = (
            "the training arguments" if self.choices.of("trainer") else "the DeepSpeed configuration or Accelerator"
        )
        if "trainer" in builders:
            return Edit(
                f"load the model yourself, before you create {before}, and give it to the trainer{self._at('init')}"
            )
        return Edit(
            f"build the model{self._at('init')} "
            + (f"before you create {before}" if "job" in builders else "outside zero.Init")
        )

    def _reentrant(self, value: object) -> Edit:
        if self.choices.of("checkpoint").get("line"):
            return Edit(f"give use_reentrant={value} to torch's checkpoint{self._at('checkpoint')}")
        return Edit(
            f"call gradient_checkpointing_enable(gradient_checkpointing_kwargs={{'use_reentrant': {value}}}) on the "
            f"model"
        )

    def edit(self, change: Change) -> Edit:
        if change.kind == "release":
            return Edit(f"pip install {change.name}{change.value}")
        if change.kind == "variable":
            return Edit(f"export {change.name}={shlex.quote(str(change.value))}")
        if change.kind == "leaf" and change.value:
            call = f"deepspeed.utils.set_z3_leaf_modules(model, [{change.name}])"
            return Edit(f"import {change.name}, and call {call} before the engine is built")
        if change.kind == "leaf":
            return Edit(f"do not make {change.name} a leaf module")
        if change.kind == "call":
            return self._reentrant(change.value) if change.name == REENTRANT else self._without_init()
        edit = self._of_deepspeed(change) if change.kind == "deepspeed" else self._of_a_call(change)
        if change.name == "gradient_accumulation_steps":
            also = "Where DeepSpeed's or accelerate's file has that number or a train_batch_size, change those to match"
            return Edit(f"{edit.text}. {also}", edit.diff)
        return edit
