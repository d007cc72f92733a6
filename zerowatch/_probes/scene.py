"""The scene of a failure: the tensors in the failing frames, and the model around them. Never their values."""

from __future__ import annotations

import itertools
import linecache
import re
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from zerowatch._probes.models import survey_placements
from zerowatch._probes.tensors import (
    describe_tensor,
    is_module,
    is_tensor,
    join,
    own_parameters,
    own_state,
    walk_modules,
)
from zerowatch._probes.watch import Watch
from zerowatch._recording.format import Facts

_WRAPPERS = ("DeepSpeedEngine", "DeepSpeedHybridEngine", "DistributedDataParallel", "DataParallel", "OptimizedModule")
_CALL_PLUMBING = ("_wrapped_call_impl", "_call_impl", "inner", "wrapped_fn", "decorate_context", "observed")
_DOTTED_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+|\[-?\d+\])*")
_MOST_VALUES = 24


def _member(owner: Any, name: str) -> Any:
    """An attribute or item, without running any of the owner's code."""
    if type(owner) in (list, tuple):
        return owner[int(name)] if name.lstrip("-").isdecimal() and -len(owner) <= int(name) < len(owner) else None
    if isinstance(owner, ModuleType) or is_tensor(owner):
        return None
    try:
        attributes = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return None
    if not is_module(owner):
        return attributes.get(name)
    children = attributes["_modules"]
    if name.startswith("-") and -int(name) <= len(children):
        return list(children.values())[int(name)]
    found = {**attributes, **children, **attributes["_buffers"], **dict(own_parameters(owner))}.get(name)
    is_engine = type(owner).__name__ in _WRAPPERS and "module" in children
    return _member(children["module"], name) if found is None and is_engine else found


def _named_on_line(frame: FrameType, line: int, variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """What the names on the failing line refer to, each followed as far as a tensor."""
    for dotted in _DOTTED_NAME.findall(linecache.getline(frame.f_code.co_filename, line))[:_MOST_VALUES]:
        name, *rest = re.findall(r"-?\w+", dotted)
        value = variables.get(name, frame.f_globals.get(name))
        for part in rest:
            if (member := _member(value, part)) is None:
                break
            name, value = f"{name}.{part}", member
        yield name, value


def _contents(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    if type(value) in (list, tuple):
        yield from ((f"{name}[{position}]", item) for position, item in enumerate(value[:4]))
    elif issubclass(type(value), dict):
        pairs = itertools.islice(dict.items(value), _MOST_VALUES)
        yield from ((f"{name}.{key}", item) for key, item in pairs if type(key) is str and key.isidentifier())


class Scene:
    def __init__(self, watch: Watch, frames: list[tuple[FrameType, int]], running: set[int]) -> None:
        """`frames` runs from the outside in. `running` has the ids of those that have not ended."""
        self._watch, self._frames = watch, frames
        # Reading a running function's locals leaves a snapshot on its frame, which outlives a later `del`.
        self._variables = [
            {} if id(frame) in running and frame.f_code.co_name != "<module>" else dict(frame.f_locals)
            for frame, _ in frames
        ]
        self._root = self._find_root()
        self._tree = [] if self._root is None else walk_modules(self._root)
        self._module_names = {id(module): name for name, module in self._tree}
        self._state_names: dict[int, str] = {}
        for prefix, module in self._tree:
            for name, _, tensor in own_state(module):
                self._state_names.setdefault(id(tensor), join(prefix, name))

    def _find_root(self) -> Any:
        """The outermost model that holds the innermost module, whether or not it has an engine."""
        modules = [variables.get("self") for variables in self._variables]
        modules = [module for module in modules if is_module(module) and type(module).__name__ not in _WRAPPERS]
        if not modules:
            return None
        if (known := self._watch.models.containing(modules[-1])) and known.modules[0]() is not None:
            return known.modules[0]()
        distinct = {id(module): module for module in modules}.values()
        return next(root for root in distinct if any(module is modules[-1] for _, module in walk_modules(root)))

    def describe_model(self) -> Facts | None:
        if self._root is None:
            return None
        known = self._watch.models.by_root.get(id(self._root))
        return {
            "class": type(self._root).__name__,
            "model": known and known.number,
            "devices": survey_placements(self._tree),
        }

    def describe_frame(self, position: int) -> Facts:
        (frame, line), variables = self._frames[position], self._variables[position]
        code = frame.f_code
        facts: Facts = {}
        if id(variables.get("self")) in self._module_names:
            facts["module"] = self._module_names[id(variables["self"])]
        if code.co_name in _CALL_PLUMBING:
            return facts
        on_line = dict(_named_on_line(frame, line, variables))
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + bin(code.co_flags & 12).count("1")]
        values = on_line if code.co_name == "<module>" else {**on_line, **variables}
        tensors: list[Facts] = []
        flags: dict[str, bool] = {}
        for top, whole in values.items():
            for name, value in _contents(top, whole):
                if is_tensor(value) and len(tensors) < _MOST_VALUES:
                    place: Facts = {"name": name, "argument": top in arguments, "on_line": top in on_line}
                    if id(value) in self._watch.copies and type(value).__name__ == "Parameter" and not value.numel():
                        place["copied_at"] = self._watch.copies[id(value)]
                    tensors.append({**place, "state": self._state_names.get(id(value)), **describe_tensor(value)})
                elif type(value) is bool and len(flags) < _MOST_VALUES:
                    flags[name] = value
        types = {name: type(variables[name]).__name__ for name in arguments[:_MOST_VALUES] if name in variables}
        return {**facts, "tensors": tensors, "flags": flags, "argument_types": types}

    def texts(self, position: int) -> Iterator[str]:
        """The strings that a frame holds: any of them may be a prompt."""
        for top, whole in self._variables[position].items():
            if not top.startswith("__"):
                for name, item in _contents(top, whole):
                    yield from (value for _, value in _contents(name, item) if type(value) is str)
