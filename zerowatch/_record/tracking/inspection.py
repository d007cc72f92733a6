"""The tensors in the frames of a failure, and the model around them. Of their values, only the range of an index."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, ModuleType, TracebackType
from typing import Any

from zerowatch._format.parts import Frame, FrameTensor, ModelSurvey, StateDifference
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.tracking.models import Models, survey_placements
from zerowatch._record.tracking.operations import operation_at
from zerowatch._record.tracking.saved_state import difference_from
from zerowatch._record.tracking.sites import library_of
from zerowatch._record.tracking.sources import settings_behind
from zerowatch._record.tracking.tensors import (
    autograd_state,
    bound_view,
    describe_tensor,
    extremes,
    is_empty,
    is_module,
    is_tensor,
    join,
    own_parameters,
    own_state,
    walk_modules,
)
from zerowatch._sharing.credentials import looks_secret

_WRAPPERS = ("DeepSpeedEngine", "DeepSpeedHybridEngine", "DistributedDataParallel", "DataParallel", "OptimizedModule")
_CALL_PLUMBING = ("_wrapped_call_impl", "_call_impl", "inner", "wrapped_fn", "decorate_context")
_DOTTED_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+|\[-?\d+\])*")
_ONLY_METADATA = re.compile(r"\.(dtype|device|requires_grad|ds_\w+)\b")  # a placeholder has these right
_INDEXES = {"embedding": "input", "cross_entropy": "target", "nll_loss": "target"}
_HAVE_SETTINGS = ("trl", "peft", "transformers", "accelerate")
_MOST_VALUES = 24
_FRAMES_WITH_SETTINGS = 8


def _member(owner: Any, name: str) -> Any:
    """An attribute or item, without running any of the owner's code."""
    if type(owner) in (list, tuple):
        return owner[int(name)] if name.lstrip("-").isdecimal() and -len(owner) <= int(name) < len(owner) else None
    if isinstance(owner, ModuleType) or is_tensor(owner):
        return None
    try:
        attributes = object.__getattribute__(owner, "__dict__")
    except AttributeError as error:
        raise_if_interruption(error)
        return None
    if not is_module(owner):
        return attributes.get(name)
    children = attributes["_modules"]
    if name.startswith("-") and -int(name) <= len(children):
        return list(children.values())[int(name)]
    found = {**attributes, **children, **attributes["_buffers"], **dict(own_parameters(owner))}.get(name)
    is_engine = type(owner).__name__ in _WRAPPERS and "module" in children
    return _member(children["module"], name) if found is None and is_engine else found


def _named_in(source: str, frame: FrameType, variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """What the names in a piece of source refer to, each followed as far as a tensor."""
    for dotted in _DOTTED_NAME.findall(source)[:_MOST_VALUES]:
        if _ONLY_METADATA.search(dotted):
            continue
        name, *rest = re.findall(r"-?\w+", dotted)
        value = variables.get(name, frame.f_globals.get(name))
        for part in rest:
            if (member := _member(value, part)) is None:
                break
            name = f"{name}.{part}"
            value = member
        yield name, value


def _index_range(described: Frame, name: str, variables: dict[str, Any]) -> list[int] | None:
    if described.library != "torch.nn.functional" or _INDEXES.get(described.function) != name:
        return None
    return extremes(variables[name], variables.get("ignore_index"))


def _raises(entry: TracebackType) -> bool:
    """Whether the frame raised on purpose. By its instruction, since a statement can span lines."""
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def _contents(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    if type(value) in (list, tuple):
        yield from ((f"{name}[{position}]", item) for position, item in enumerate(value[:4]))
    elif issubclass(type(value), dict):
        pairs = itertools.islice(dict.items(value), _MOST_VALUES)
        for key, item in pairs:
            if type(key) is str and key.isidentifier() and not looks_secret(key):
                yield f"{name}.{key}", item


def _state_names(tree: list[tuple[str, Any]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for prefix, module in tree:
        for name, _, tensor in own_state(module):
            names.setdefault(id(tensor), join(prefix, name))
    return names


class FrameInspector:
    def __init__(
        self,
        models: Models,
        copies: Mapping[int, int],
        entries: list[TracebackType],
        running: set[int],
        is_thorough: bool,
    ) -> None:
        """`entries` runs from the outside in. `running` has the ids of those that have not ended. `copies` has the
        site of each empty deep copy, by its id.

        Unless it `is_thorough`, its cost does not grow with the model: a job may catch an exception in every step.
        """
        self._models = models
        self._copies = copies
        self._entries = entries
        self._is_thorough = is_thorough
        # Reading a running function's locals leaves a snapshot on its frame, which outlives a later `del`.
        self._variables = [
            {} if id(frame) in running and frame.f_code.co_name != "<module>" else dict(frame.f_locals)
            for frame in (entry.tb_frame for entry in entries)
        ]
        selves = [variables.get("self") for variables in self._variables]
        self._at_work = [module for module in selves if is_module(module) and type(module).__name__ not in _WRAPPERS]
        self._known = models.containing(self._at_work[-1]) if self._at_work else None
        self._root = self._find_root()
        self._module_names = self._name_modules()
        named = [(self._module_names[id(each)], each) for each in self._at_work if id(each) in self._module_names]
        self._near_state = _state_names(named)

    def _find_root(self) -> Any:
        """The outermost model that holds the innermost module, whether or not it has an engine."""
        if self._known and (root := self._known.modules[0]()) is not None:
            return root
        self._known = None
        for root in {id(module): module for module in self._at_work}.values():
            if any(module is self._at_work[-1] for _, module in walk_modules(root)):
                return root
        return None

    @functools.cached_property
    def _tree(self) -> list[tuple[str, Any]]:
        return [] if self._root is None else walk_modules(self._root)

    @functools.cached_property
    def _all_state(self) -> dict[int, str]:
        return _state_names(self._tree)

    def _name_modules(self) -> dict[int, str]:
        known = self._known
        if known is None or self._is_thorough:
            return {id(module): name for name, module in self._tree}
        places = {id(module): self._models.index_of(module) - known.first for module in self._at_work}
        return {key: known.names[place] for key, place in places.items() if 0 <= place < len(known.names)}

    def _state_name(self, tensor: Any) -> str | None:
        if self._is_thorough:
            return self._all_state.get(id(tensor))
        # The reader can name an engine's weights by their ids. An empty one of any other model may be the fault.
        if id(tensor) not in self._near_state and self._known is None and is_empty(tensor):
            return self._all_state.get(id(tensor))
        return self._near_state.get(id(tensor))

    def describe_model(self) -> ModelSurvey | None:
        if self._root is None:
            return None
        known = self._models.by_root.get(id(self._root))
        return ModelSurvey(
            class_=type(self._root).__name__,
            model=known.number if known else None,
            devices=survey_placements(self._tree) if self._is_thorough else {},
        )

    def own_frames(self) -> list[tuple[CodeType, int, dict[str, Any]]]:
        """The code, line and variables of each, in the innermost stretch of the user's own frames."""
        frames = []
        for entry, variables in zip(reversed(self._entries), reversed(self._variables), strict=True):
            if library_of(entry.tb_frame) is None:
                frames.append((entry.tb_frame.f_code, entry.tb_lineno, variables))
            elif frames:
                break
        return frames

    def config_being_read(self) -> Any:
        readers = (variables.get("self") for variables in self._variables)
        reader = next((reader for reader in readers if type(reader).__name__ == "DeepSpeedConfig"), None)
        return _member(reader, "_param_dict")

    def state_difference(self) -> StateDifference | None:
        """torch's load_state_dict raises once, after it has tried every weight."""
        variables = self._variables[-1] if self._variables else {}
        model = variables.get("self")
        if not is_module(model) or not variables.keys() >= {"state_dict", "missing_keys", "unexpected_keys"}:
            return None
        state = variables["state_dict"]
        saved = {name: describe_tensor(value).shape for name, value in state.items() if is_tensor(value)}
        missing = []
        unexpected = []
        if variables.get("strict"):
            missing = variables["missing_keys"]
            unexpected = variables["unexpected_keys"]
        return difference_from(model, saved, missing, unexpected, needs_whole=True)

    def _copy_site(self, tensor: Any) -> int | None:
        if id(tensor) in self._copies and type(tensor).__name__ == "Parameter" and is_empty(tensor):
            return self._copies[id(tensor)]
        return None

    def add_values(self, described: Frame, position: int) -> None:
        entry = self._entries[position]
        variables = self._variables[position]
        frame = entry.tb_frame
        code = frame.f_code
        described.module = self._module_names.get(id(variables.get("self")))
        described.raises = _raises(entry)
        is_near = position >= len(self._entries) - _FRAMES_WITH_SETTINGS
        if self._is_thorough and is_near and described.package in _HAVE_SETTINGS:
            described.settings = settings_behind(described.file, described.line)
        if code.co_name in _CALL_PLUMBING:
            return
        operation = operation_at(entry)
        described.operation = operation.name
        on_line = dict(_named_in(operation.source, frame, variables))
        operands = dict(_named_in(" ".join(operation.operands), frame, variables))
        starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
        values = on_line if code.co_name == "<module>" else {**on_line, **variables}
        if code.co_name == "check_recomputed_tensors_match":  # torch's checkpoint compares them all, and then raises
            recomputed = (_member(variables.get("self"), "recomputed") or {}).get(variables.get("gid"), {})
            values["recomputed"] = [each for each in recomputed.values() if is_tensor(each) and is_empty(each)]
        for top, whole in values.items():
            for name, value in _contents(top, whole):
                if is_tensor(value) and len(described.tensors) < _MOST_VALUES:
                    tensor = FrameTensor(
                        name=name,
                        argument=top in arguments,
                        on_line=top in on_line,
                        is_operand=top in operands,
                        state=self._state_name(value),
                        copied_at=self._copy_site(value),
                        autograd=autograd_state(value),
                        view=bound_view(value),
                        extremes=_index_range(described, name, variables),
                        **vars(describe_tensor(value)),
                    )
                    described.tensors.append(tensor)
                elif type(value) is bool and len(described.flags) < _MOST_VALUES:
                    described.flags[name] = value
        for name in arguments[:_MOST_VALUES]:
            if name in variables:
                described.argument_types[name] = type(variables[name]).__name__
