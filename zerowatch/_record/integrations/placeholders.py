"""Uses of a partitioned weight's empty placeholder, caught as they happen, whether or not they raise.

The watch costs time at each release of a weight. So it ends at the first pass, except in deep mode.
"""

from __future__ import annotations

import functools
import re
import sys
from types import FrameType
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.watched import Call, Watch
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.sites import library_of, outward
from zerowatch._record.tracking.sources import source_line
from zerowatch._record.tracking.tensors import is_placeholder, is_tensor, own_parameters, walk_modules
from zerowatch._settings import is_deep

_WEIGHT = "_zerowatch_weight"  # on a view of a placeholder: the weight's id and whole shape
_MOST_NAMED = 16
_MOST_LINES = 256
_VIEWS = ("data", "detach", "to", "cpu", "float", "half", "bfloat16", "contiguous")
_USES: dict[str, notes.Use] = {
    "grad": "gradient",
    "dim": "dimensions",
    "ndim": "dimensions",
    "ndimension": "dimensions",
    "shape": "shape",
    "size": "shape",
    "__len__": "shape",
    "numel": "size",
    "nelement": "size",
    "nbytes": "size",
}
# A placeholder answers these as its weight would.
_HARMLESS = re.compile(
    r"dtype|device|layout|names?|itemsize|grad_fn|type|type_as|element_size|get_device|data_ptr|stride|cuda"
    r"|(untyped_|_typed_)?storage\w*|requires_grad_?|retain\w+|share_memory_|detach_|(is|has|new|register)_\w+|\w*="
    r"|_[a-z]\w*(?<!_)|__(repr|format|hash|dir|reduce_ex|deepcopy|setstate)__|"
)
_WRITES = re.compile(r"\w*[a-z]_|__setitem__|__i(add|sub|mul|div|truediv|pow)__")
# Their caller answers for what these do.
_AGENTS = re.compile(
    r"zerowatch|transformers\.initialization|torch\.(overrides|functional|_tensor|utils\._(contextlib|device)"
    r"|nn\.(init|functional|utils\.clip_grad))$"
)
# These write to placeholders as they build a model, and then load or initialise it properly.
_BUILDERS = ("torch", "deepspeed", "transformers", "accelerate", "peft", "python")


def _caller() -> FrameType | None:
    frames = outward(sys._getframe(1))
    return next((frame for frame in frames if not _AGENTS.match(str(frame.f_globals.get("__name__")))), None)


def _use(call: Call) -> notes.Use | None:
    target = call.args[0] if call.args else call.kwargs.get("tensor")
    targets = [call.kwargs.get("out"), *(target if isinstance(target, list | tuple) else [target])]
    is_target = any(tensor is each for tensor in call.tensors for each in targets)
    if call.name == "data=":
        return "write" if is_target and is_tensor(call.args[1]) and call.args[1].numel() else None
    if call.name == "grad" and (call.result is not None or not call.tensors[0].requires_grad):
        return None
    if call.name in _USES:
        return _USES[call.name]
    if call.name in _VIEWS or _HARMLESS.fullmatch(call.name):
        return None
    if call.name.endswith("_like"):
        return "shape"
    return "write" if is_target and (_WRITES.fullmatch(call.name) or "out" in call.kwargs) else "read"


def _is_compiled(engine: Any) -> bool:
    modules = [module for _, module in walk_modules(engine)]
    if any(type(module).__name__ == "OptimizedModule" for module in modules):
        return True
    return any(vars(module).get("_compiled_call_impl") for module in modules)


def _weights(root: Any) -> list[Any]:
    return [weight for _, module in walk_modules(root) for _, weight in own_parameters(module)]


class Placeholders:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._is_open = True
        self._is_building = False
        self._has_engine = False
        self._has_backward = False
        self._checked_engines: set[int] = set()
        self._lines: set[object] = set()
        # Before there is an engine, a later load can make a write harmless. By line: the note, and all its weights.
        self._held: dict[object, tuple[notes.PlaceholderUse, dict[int, None]]] = {}

    def on_release(self, _: Any, param: Any) -> None:
        if self._is_open and not self._is_building and is_placeholder(param):
            _watch().add(param)

    def on_call(self, call: Call) -> None:
        caller = _caller()
        weights = [vars(tensor).pop(_WEIGHT, None) for tensor in call.tensors]
        if caller is None or not weights or not self._is_open:
            return
        package = str(caller.f_globals.get("__name__")).partition(".")[0]
        is_library = package in _BUILDERS or library_of(caller) is not None
        use = None if package in _BUILDERS else _use(call)
        for place, tensor in enumerate(call.tensors):
            if "ds_id" in vars(tensor) and is_placeholder(tensor):
                weights[place] = (tensor.ds_id, list(tensor.ds_shape))
                self._watch_again(call, tensor, is_own_write=use == "write")
        weight = next(filter(None, weights), None)
        if weight is None:
            return
        if call.name in _VIEWS and not is_library:
            self._watch_view(call, weight)
        elif use == "write" or (use and not is_library):
            self._note(call, use, weight, caller)

    def _watch_again(self, call: Call, weight: Any, is_own_write: bool) -> None:
        if not self._is_building and (call.name != "data=" or is_own_write or not weight.numel()):
            _watch().add(weight)

    def _watch_view(self, call: Call, weight: tuple[int, list[int]]) -> None:
        view = call.result
        if type(view) is sys.modules["torch"].Tensor and not view.numel():
            vars(view)[_WEIGHT] = weight
            _watch().add(view)

    def _note(self, call: Call, use: notes.Use, weight: tuple[int, list[int]], caller: FrameType) -> None:
        number, shape = weight
        line = (caller.f_code.co_filename, caller.f_lineno, use, call.has_raised)
        if (use == "gradient" and not self._has_backward) or (use == "dimensions" and len(shape) == 1):
            return
        if line in self._held:
            self._held[line][1][number] = None
            return
        if line in self._lines or len(self._lines) >= _MOST_LINES:
            return
        if any(frame.f_code.co_name == "from_pretrained" for frame in outward(caller)) and not call.has_raised:
            return
        self._lines.add(line)
        if use != "write" and "ds_" in source_line(*line[:2]):  # it knows that the weight may be partitioned
            return
        note = notes.PlaceholderUse(
            site=self._context.sites.here(),
            use=use,
            operation=call.name,
            parameters=[],
            count=0,
            full_shape=shape,
            has_raised=call.has_raised,
        )
        self._held[line] = (note, {number: None})
        if self._has_engine or call.has_raised:
            self.write_held()

    def write_held(self) -> None:
        while self._held:
            line = next(iter(self._held))
            note, numbers = self._held.pop(line)
            if numbers:
                note.parameters = list(numbers)[:_MOST_NAMED]
                note.count = len(numbers)
                self._context.recorder.note(note, pin=line)

    def on_gather(self, weights: list[Any], modifier_rank: int | None) -> None:
        for note, numbers in self._held.values():
            if note.use == "write" and modifier_rank is not None:
                for weight in weights:
                    numbers.pop(weight.ds_id, None)

    def on_building(self, model: Any) -> None:
        self._is_building = True
        for weight in _weights(model):
            _watch().remove(weight)

    def on_built(self, number: int, site: int, engine: Any) -> None:
        self._is_building = False
        self._has_engine = True
        self.write_held()
        for weight in _weights(engine.module):
            self.on_release(None, weight)

    def on_forward(self, number: int, site: int, engine: Any, inputs: events.Inputs) -> None:
        if self._is_open and number not in self._checked_engines:
            self._checked_engines.add(number)
            if not is_deep() or _is_compiled(engine):  # a compiled graph has guards on a weight's class
                self._close()

    def on_backward(self, number: int, site: int, loss: Any, weight: float) -> None:
        self._has_backward = True
        if self._is_open and not is_deep():
            self._close()

    def _close(self) -> None:
        """A weight that no engine knows leaves the watch at its next operation."""
        self._is_open = False
        module: Any = sys.modules["deepspeed.runtime.zero.partition_parameters"]
        module.free_param = _UNWRAPPED.get(module.free_param, module.free_param)
        for each in self._context.models.living_modules():
            for _, weight in own_parameters(each):
                _watch().remove(weight)


probe = Probe("placeholders", Placeholders)
events.building_engine.subscribe(probe, Placeholders.on_building)
events.engine_built.subscribe(probe, Placeholders.on_built)
events.forward.subscribe(probe, Placeholders.on_forward)
events.backward.subscribe(probe, Placeholders.on_backward)
events.gather_opened.subscribe(probe, Placeholders.on_gather)
events.exception_seen.subscribe(probe, Placeholders.write_held)
_UNWRAPPED: dict[Any, Any] = {}


def _after(call: Call) -> None:
    probe.run(Placeholders.on_call, call)


@functools.cache
def _watch() -> Watch:
    return Watch(sys.modules["torch"], _after)


@probe.on_import("deepspeed.runtime.zero.partition_parameters")
def _attach(module: Any) -> None:
    original = module.free_param
    probe.watch_result(module, "free_param", Placeholders.on_release)
    _UNWRAPPED[module.free_param] = original
