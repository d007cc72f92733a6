"""Gives every watched module an index of our own: DeepSpeed's ids change at each hook registration."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass
from typing import Any

from zerowatch._capture.recorder import Recorder
from zerowatch._probes.tensors import describe_tensor, join, own_parameters, own_state, walk_modules
from zerowatch._recording import format as fmt
from zerowatch._recording.format import Facts


@dataclass
class Model:
    number: int
    first: int  # the root's index; the others follow in `named_modules()` order. 0 if there was no room for them
    modules: list[weakref.ref[Any]]
    names: list[str]

    def living(self) -> list[tuple[int, Any]]:
        pairs = ((index, reference()) for index, reference in enumerate(self.modules, self.first))
        return [(index if self.first else 0, module) for index, module in pairs if module is not None]


def deepspeed_id(module: Any) -> int | None:
    attributes = vars(module)
    number = attributes.get("ds_id", attributes.get("id"))
    return number if type(number) is int else None


class Models:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.codes: dict[int, int] = {}  # id(module) -> its index, shifted into place for an event code
        self.root_codes: set[int] = set()
        self.by_root: dict[int, Model] = {}
        self._models = 0
        self._next_index = 1

    def index_of(self, module: Any) -> int:
        return self.codes.get(id(module), 0) >> fmt.INDEX_SHIFT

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
        self._models += known is None
        model = self.by_root[id(root)] = Model(
            number=known.number if known else self._models - 1,
            first=self._next_index,
            modules=[weakref.ref(module, functools.partial(self._forget, id(module))) for _, module in tree],
            names=[name for name, _ in tree],
        )
        if model.first + len(tree) > fmt.INDEX_MASK or not self._describe(model, tree):
            self._recorder.note_full("models")
            model.first = 0
            return model
        self._next_index += len(tree)
        for index, (name, module) in enumerate(tree, model.first):
            code = self.codes[id(module)] = index << fmt.INDEX_SHIFT
            if any(parameter.requires_grad for _, parameter in own_parameters(module)):
                self._recorder.history.lane_of[code | fmt.BACKWARD] = fmt.GRADIENT_LANE, fmt.stable_key(name)
        self.root_codes.add(model.first << fmt.INDEX_SHIFT)
        return model

    def _forget(self, key: int, _: object) -> None:
        self.codes.pop(key, None)
        self.by_root.pop(key, None)

    def _describe(self, model: Model, tree: list[tuple[str, Any]]) -> bool:
        """False if the journal has no room for its table."""
        state, devices = [], []
        for position, (_, module) in enumerate(tree):
            for name, kind, tensor in own_state(module):
                facts = describe_tensor(tensor)
                shape, persistent = facts.get("full_shape", facts["shape"]), bool(vars(tensor).get("ds_persist"))
                trainable = tensor.requires_grad
                state.append(
                    [position, name, kind, shape, facts["dtype"], facts.get("parameter"), trainable, persistent]
                )
                devices.append(facts["device"])
        modules = [[name, type(module).__name__] for name, module in tree]
        # The table is the same on every rank, so a reader holds it once. The devices are not, so they go apart.
        self._recorder.define(
            "models", "model", {"id": model.number, "first": model.first, "modules": modules, "state": state}
        )
        usual = max(set(devices), key=devices.count, default=None)
        others = {str(row): device for row, device in enumerate(devices) if device != usual}
        self._recorder.define("models", "placement", {"id": model.first, "device": usual, "others": others})
        return self._recorder.room("models") > 0

    def gathered_bytes(self) -> dict[str, int]:
        """The size of the weights that are whole on this rank, by the reason."""
        totals = {"persistent": 0, "in use": 0, "kept or prefetched": 0}
        modules = (module for model in list(self.by_root.values()) for _, module in model.living())
        for parameter in {id(p): p for module in modules for _, p in own_parameters(module)}.values():
            zero = vars(parameter)
            if "ds_status" in zero and zero["ds_status"].name != "NOT_AVAILABLE":
                use = "in use" if zero["ds_active_sub_modules"] else "kept or prefetched"
                totals["persistent" if zero["ds_persist"] else use] += zero["ds_numel"] * parameter.element_size()
        return totals

    def holdings(self, limit: int = 40) -> list[Facts]:
        """The parameters that DeepSpeed counts as in use, each with the ids and our indexes of its holders."""
        held: dict[int, Facts] = {}
        for model in list(self.by_root.values()):
            modules = model.living()
            index_by_id = {deepspeed_id(module): index for index, module in modules}
            for _, module in modules:
                for _, parameter in own_parameters(module):
                    if (ids := vars(parameter).get("ds_active_sub_modules")) and len(held) < limit:
                        holders = [[number, index_by_id.get(number)] for number in sorted(ids)]
                        held[parameter.ds_id] = {"parameter": parameter.ds_id, "by": holders}
        return list(held.values())


def survey_placements(tree: list[tuple[str, Any]], examples: int = 24) -> Facts:
    """For each device, how many of a model's tensors are on it, and the first of them."""
    devices: Facts = {}
    for prefix, module in tree:
        for name, kind, tensor in own_state(module):
            entry = devices.setdefault(str(tensor.device), {"count": 0, "parameters": 0, "tensors": []})
            entry["count"] += 1
            entry["parameters"] += kind == "parameter"
            if len(entry["tensors"]) < examples:
                entry["tensors"].append(
                    {"name": join(prefix, name), "module": prefix, "kind": kind, **describe_tensor(tensor)}
                )
    return devices
