"""Gives every watched module an index of our own: DeepSpeed's ids change at each hook registration."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass
from typing import Any

from zerowatch._format import layout, tables
from zerowatch._format.parts import DeviceSurvey, HeldParameter, Holder, ModelTensor
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.tensors import describe_tensor, join, own_parameters, own_state, walk_modules


@dataclass
class Model:
    number: int
    first: int  # the root's index; the others follow in `named_modules()` order. 0 if there was no room for them
    modules: list[weakref.ref[Any]]
    names: list[str]

    def living(self) -> list[tuple[int, Any]]:
        pairs = ((index, reference()) for index, reference in enumerate(self.modules, self.first))
        return [(index if self.first else 0, module) for index, module in pairs if module is not None]

    def deepspeed_ids(self) -> list[int]:
        """In the order of the modules. -1 for one that has none, or is gone."""
        ids = []
        for reference in self.modules:
            module = reference()
            number = None if module is None else deepspeed_id(module)
            ids.append(-1 if number is None else number)
        return ids


def deepspeed_id(module: Any) -> int | None:
    attributes = vars(module)
    number = attributes.get("ds_id", attributes.get("id"))
    return number if type(number) is int else None


class Models:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.codes: dict[int, int] = {}  # id(module) -> its index, shifted into place for an event code
        self.root_codes: set[int] = set()
        recorder.tracer.modules = self.codes
        recorder.tracer.roots = self.root_codes
        self.by_root: dict[int, Model] = {}
        self._models = 0
        self._next_index = 1

    def index_of(self, module: Any) -> int:
        return self.codes.get(id(module), 0) >> layout.INDEX_SHIFT

    def containing(self, module: Any) -> Model | None:
        index = self.index_of(module)
        models = (model for model in self.by_root.values() if index and model.first)
        return next((model for model in models if 0 <= index - model.first < len(model.modules)), None)

    def adopt(self, root: Any) -> Model:
        """Describe a model, unless it is known and has not changed."""
        tree = walk_modules(root)
        known = self.by_root.get(id(root))
        if known and [id(reference()) for reference in known.modules] == [id(module) for _, module in tree]:
            return known
        if known is None:
            self._models += 1
        model = self.by_root[id(root)] = Model(
            number=known.number if known else self._models - 1,
            first=self._next_index,
            modules=[weakref.ref(module, functools.partial(self._forget, id(module))) for _, module in tree],
            names=[name for name, _ in tree],
        )
        if model.first + len(tree) > layout.INDEX_MASK or not self._describe(model, tree):
            self._recorder.note_full("models")
            model.first = 0
            return model
        self._next_index += len(tree)
        for index, (name, module) in enumerate(tree, model.first):
            code = self.codes[id(module)] = index << layout.INDEX_SHIFT
            if any(parameter.requires_grad for _, parameter in own_parameters(module)):
                self._recorder.history.lane_of[code | layout.BACKWARD] = layout.GRADIENT_LANE, layout.stable_key(name)
        self.root_codes.add(model.first << layout.INDEX_SHIFT)
        self._recorder.tracer.forget_modules()
        return model

    def _forget(self, key: int, _: object) -> None:
        self.codes.pop(key, None)
        self.by_root.pop(key, None)
        self._recorder.tracer.forget_modules()

    def _describe(self, model: Model, tree: list[tuple[str, Any]]) -> bool:
        """False if the journal has no room for its table."""
        state = []
        devices = []
        for position, (_, module) in enumerate(tree):
            for name, kind, tensor in own_state(module):
                seen = describe_tensor(tensor)
                shape = seen.shape if seen.full_shape is None else seen.full_shape
                is_trainable = tensor.requires_grad
                is_persistent = bool(vars(tensor).get("ds_persist"))
                entry = tables.StateEntry(
                    position, name, kind, shape, seen.dtype, seen.parameter, is_trainable, is_persistent
                )
                state.append(entry)
                devices.append(seen.device)
        modules = [tables.ModuleEntry(name, type(module).__name__) for name, module in tree]
        # The table is the same on every rank, so a reader holds it once. The devices are not, so they go apart.
        self._recorder.define("models", tables.Model(id=model.number, first=model.first, modules=modules, state=state))
        usual = max(set(devices), key=devices.count, default=None)
        others = {str(row): device for row, device in enumerate(devices) if device != usual}
        self._recorder.define("models", tables.Placement(id=model.first, device=usual, others=others))
        return self._recorder.room("models") > 0

    def living_modules(self) -> list[Any]:
        return [module for model in list(self.by_root.values()) for _, module in model.living()]

    def gathered_bytes(self) -> dict[str, int]:
        """The size of the weights that are whole on this rank, by the reason."""
        totals = {"persistent": 0, "in use": 0, "kept or prefetched": 0}
        parameters = {id(each): each for module in self.living_modules() for _, each in own_parameters(module)}
        for parameter in parameters.values():
            zero = vars(parameter)
            if "ds_status" in zero and zero["ds_status"].name != "NOT_AVAILABLE":
                use = "in use" if zero["ds_active_sub_modules"] else "kept or prefetched"
                totals["persistent" if zero["ds_persist"] else use] += zero["ds_numel"] * parameter.element_size()
        return totals

    def holdings(self, limit: int = 40) -> list[HeldParameter]:
        """The parameters that DeepSpeed counts as in use, each with its holders."""
        held: dict[int, HeldParameter] = {}
        for model in list(self.by_root.values()):
            modules = model.living()
            index_by_id = {deepspeed_id(module): index for index, module in modules}
            for _, module in modules:
                for _, parameter in own_parameters(module):
                    if (ids := vars(parameter).get("ds_active_sub_modules")) and len(held) < limit:
                        holders = [Holder(number, index_by_id.get(number)) for number in sorted(ids)]
                        held[parameter.ds_id] = HeldParameter(parameter=parameter.ds_id, by=holders)
        return list(held.values())


def survey_placements(tree: list[tuple[str, Any]], examples: int = 24) -> dict[str, DeviceSurvey]:
    """For each device, how many of a model's tensors are on it, and the first of them."""
    devices: dict[str, DeviceSurvey] = {}
    for prefix, module in tree:
        for name, kind, tensor in own_state(module):
            survey = devices.setdefault(str(tensor.device), DeviceSurvey(count=0, parameters=0, tensors=[]))
            survey.count += 1
            if kind == "parameter":
                survey.parameters += 1
            if len(survey.tensors) < examples:
                seen = vars(describe_tensor(tensor))
                survey.tensors.append(ModelTensor(name=join(prefix, name), module=prefix, kind=kind, **seen))
    return devices
