"""JSON and YAML, within limits, with the line of whatever is wrong."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hjson
import yaml

from zerowatch._errors import UnreadableInput
from zerowatch._limits import open_regular

_LARGEST = 1 << 20
_DEEPEST = 50
_MOST_VALUES = 20_000
_LONGEST_NUMBER = 1000  # the time to convert one grows with the square of its length
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_MISSING_SPACE = re.compile(r"^([ \t]*[A-Za-z_]\w*):(?=[^\s/])", re.MULTILINE)
Place = tuple[int, str]  # a line, and a key or a reason


@dataclass
class Parsed:
    values: Any
    key_line: Callable[[list[str]], int]  # of a key, by its path
    is_json: bool
    missing_spaces: list[Place] = field(default_factory=list)
    duplicates: list[Place] = field(default_factory=list)
    not_strict: Place | None = None  # why Python's json refuses it


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


class _Loader(yaml.SafeLoader):
    """Counts each value and its text as often as aliases repeat it, before any is built."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[int, tuple[int, int]] = {}  # the values and characters of the nodes that are complete
        self._values = self._characters = self._depth = 0
        self.duplicates: list[Place] = []

    def _refusal(self, reason: str) -> yaml.YAMLError:
        return yaml.MarkedYAMLError(problem=reason, problem_mark=self.get_mark())

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        values_before = self._values
        characters_before = self._characters
        self._depth += 1
        if self._depth > _DEEPEST:
            raise self._refusal(f"it is nested over {_DEEPEST} deep, which is the limit")
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias and id(node) not in self._sizes:
            raise self._refusal("an alias stands inside the value that it names")
        length = len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if node.tag in _NUMBER_TAGS and length > _LONGEST_NUMBER:
            raise self._refusal("a number in it is too large")
        self._count(*(self._sizes[id(node)] if is_alias else (1, length)))
        self._sizes.setdefault(id(node), (self._values - values_before, self._characters - characters_before))
        if isinstance(node, yaml.MappingNode) and not is_alias:
            self._note_duplicates(node)
        return node

    def _count(self, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > _MOST_VALUES:
            raise self._refusal(f"with its aliases it has over {_MOST_VALUES:,} values, which is the limit")
        if self._characters > _LARGEST:
            raise self._refusal(f"with its aliases it is over {_LARGEST >> 20} MB, which is the limit")

    def _note_duplicates(self, mapping: yaml.MappingNode) -> None:
        seen: dict[str, Any] = {}
        for name, value in mapping.value:
            if isinstance(name, yaml.ScalarNode) and isinstance(value, yaml.ScalarNode):
                if seen.get(name.value, value.value) != value.value:
                    self.duplicates.append((name.start_mark.line + 1, name.value))
                seen[name.value] = value.value


# A tag of the framework's own, such as !include, is its to resolve.
_Loader.add_multi_constructor("!", lambda loader, tag, node: None)


def _yaml_key_line(root: Any, keys: list[str]) -> int:
    """Of the last of these keys that the file has."""
    node = root
    line = 1
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        entries = {name.value: (name, value) for name, value in pairs if isinstance(name, yaml.ScalarNode)}
        if key not in entries:
            break
        name, node = entries[key]
        line = name.start_mark.line + 1
    return line


def _load_yaml(path: str, text: str) -> Parsed:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        values = None if root is None else loader.construct_document(root)
    except (yaml.YAMLError, ValueError, OverflowError, AttributeError, LookupError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", None) or str(error).partition("\n")[0]
        if "\xa0" in text:
            line = _line_at(text, text.index("\xa0"))
            reason += f"; line {line} has a no-break space, which YAML does not take for a space"
        raise UnreadableInput(f"{path}:{mark.line + 1 if mark else 1}: {reason[:300]}") from error
    return Parsed(values, functools.partial(_yaml_key_line, root), is_json=False, duplicates=loader.duplicates)


def _parse_yaml(path: str, text: str) -> Parsed:
    try:
        return _load_yaml(path, text)
    except UnreadableInput:
        # `key:value` is the usual slip, and hides nothing else, so the rest of the file is still checked.
        slips = [found for found, _ in zip(_MISSING_SPACE.finditer(text), range(20), strict=False)]
        if not slips:
            raise
    parsed = _load_yaml(path, _MISSING_SPACE.sub(r"\1: ", text))
    parsed.missing_spaces = [(_line_at(text, slip.start()), slip[1].strip()) for slip in slips]
    return parsed


def _json_key_line(text: str, keys: list[str]) -> int:
    """Neither json nor hjson says where it found a key."""
    position = 0
    for key in keys:
        for found in re.compile(rf"(?<!\w){re.escape(key)}['\"]?\s{{0,80}}:").finditer(text, position):
            line = text[max(0, found.start() - 200) : found.start()].rpartition("\n")[2]
            if not line.lstrip().startswith(("#", "//")):
                position = found.start()
                break
    return _line_at(text, position)


def _why_not_strict(data: bytes) -> Place | None:
    """As Trainer and accelerate read a file."""
    try:
        json.loads(data.decode("utf-8"))
    except json.JSONDecodeError as error:
        if error.doc.startswith("\ufeff"):
            return 1, "it begins with a byte order mark"
        before = error.doc[: error.pos].rstrip()
        rest = error.doc[error.pos :]
        if rest.startswith(",") or (before.endswith(",") and rest.startswith(("}", "]"))):
            return _line_at(error.doc, error.pos if rest.startswith(",") else len(before)), "it has a comma too many"
        return error.lineno, "it has a comment" if rest.startswith(("#", "//", "/*")) else error.msg
    except ValueError:
        return 1, "it is not UTF-8"
    return None


def _check_limits(path: str, values: Any) -> None:
    level = [values]
    count = 0
    for _ in range(_DEEPEST):
        in_mappings = [child for value in level if isinstance(value, dict) for child in value.values()]
        level = in_mappings + [child for value in level if isinstance(value, list) for child in value]
        count += len(level)
    if level or count > _MOST_VALUES:
        raise UnreadableInput(f"{path}:1: the limits are {_MOST_VALUES:,} values, nested {_DEEPEST} deep")


def parse_json(path: str, text: str, data: bytes) -> Parsed:
    repeated: list[str] = []

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if key in values and len(repeated) < 20:
                repeated.append(key)
            values[key] = value
        return values

    try:
        not_strict = _why_not_strict(data)
        values = (hjson if not_strict else json).loads(text, object_pairs_hook=mapping)
    except hjson.HjsonDecodeError as error:
        line, reason = not_strict if not_strict and not_strict[0] > 1 else (error.lineno, error.msg)
        raise UnreadableInput(f"{path}:{line}: {reason}") from error
    except IndexError as error:  # hjson, at an unexpected end
        raise UnreadableInput(f"{path}:{_line_at(text, len(text))}: the file ends in the middle of a value") from error
    except RecursionError as error:
        raise UnreadableInput(f"{path}:1: it is nested over {_DEEPEST} deep, which is the limit") from error
    except (ValueError, OverflowError) as error:
        raise UnreadableInput(f"{path}:1: a number in it is too large") from error
    _check_limits(path, values)
    duplicates = [(_line_at(text, max(0, text.rfind(key))), key) for key in repeated]
    key_line = functools.partial(_json_key_line, text)
    return Parsed(values, key_line, is_json=True, duplicates=duplicates, not_strict=not_strict)


def parse_file(path: str) -> Parsed:
    try:
        with open_regular(path) as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UnreadableInput(f"cannot read {path}: {error.strerror}") from error
    text = data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    if len(data) > _LARGEST or "\0" in text:
        raise UnreadableInput(f"{path} is not a configuration file: it is binary, or over {_LARGEST >> 20} MB")
    if text.lstrip().startswith("```"):
        raise UnreadableInput(f"{path}:1: it begins with a Markdown fence: remove the lines with ```")
    suffix = Path(path).suffix.lower()
    if suffix in (".json", ".hjson") or (suffix not in (".yaml", ".yml") and text.lstrip().startswith(("{", "/"))):
        return parse_json(path, text, data)
    parsed = _parse_yaml(path, text)
    _check_limits(path, parsed.values)
    return parsed
