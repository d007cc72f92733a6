"""Describes tensors and module trees by their metadata."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from zerowatch._format.parts import Autograd, BoundView, Ranges, Tensor, TensorKind
from zerowatch._interruptions import tolerating

_MOST_INDEXES = 1 << 24


def is_tensor(value: Any) -> bool:
    # By type(): isinstance() would run a proxy's `__class__`.
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_module(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch.nn"), "Module", ())) and "_modules" in vars(value)


def is_placeholder(tensor: Any) -> bool:
    """Whether it is the empty stand-in of a partitioned weight."""
    zero = vars(tensor)
    return "ds_status" in zero and zero["ds_status"].name == "NOT_AVAILABLE" and zero["ds_numel"] > 0


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def without_overrides() -> AbstractContextManager[None]:
    """Even `shape` runs the code of a tensor subclass or a torch mode."""
    context: AbstractContextManager[None] = sys.modules["torch"]._C.DisableTorchFunction()
    return context


def is_empty(tensor: Any) -> bool:
    """Whether it has the shape of a placeholder."""
    with without_overrides():
        return _shape(tensor) == [0]


def describe_tensor(tensor: Any) -> Tensor:
    with without_overrides():
        described = Tensor(device=str(tensor.device), dtype=dtype_name(tensor), shape=_shape(tensor))
    zero = vars(tensor)
    if "ds_status" in zero:
        described.parameter = zero["ds_id"]
        described.status = zero["ds_status"].name
        described.full_shape = list(zero["ds_shape"])
    return described


def _shape(tensor: Any) -> list[int] | None:
    if tensor.is_nested or hasattr(type(tensor), "materialize"):  # a lazy weight raises if it is asked
        return None
    return [size if type(size) is int else -1 for size in tensor.shape]  # int() of a symbolic size adds a guard


def autograd_state(tensor: Any) -> Autograd:
    with without_overrides():
        if tensor.is_inference():
            return "inference"
        if not tensor.requires_grad:
            return "none"
        # Asking a view for its grad_fn rebuilds that, and raises if its base was changed in place.
        return "graph" if tensor._is_view() or tensor.grad_fn is not None else "leaf"


def bound_view(tensor: Any) -> BoundView | None:
    """Such as the output of chunk, or of a custom autograd function, like those that ZeRO-3 puts around modules."""
    how_made = getattr(sys.modules["torch"]._C._autograd, "_get_creation_meta", None)
    with without_overrides():
        if how_made is None or tensor.is_inference() or not (tensor.requires_grad and tensor._is_view()):
            return None
        if how_made(tensor).name not in ("MULTI_OUTPUT_NODE", "IN_CUSTOM_FUNCTION"):
            return None
        with tolerating(RuntimeError):
            _ = tensor.grad_fn  # for such a view torch rebuilds nothing, and raises instead
            return "bound"
    return "changed"


def extremes(tensor: Any, ignored: object = None) -> list[int] | None:
    """Of plain integers on the CPU only: reading any other device would synchronise."""
    torch = sys.modules["torch"]
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested
    if not is_plain or tensor.device.type != "cpu" or tensor.dtype not in (torch.int32, torch.int64):
        return None
    with without_overrides():
        if tensor.numel() > _MOST_INDEXES:
            return None
        values = tensor[tensor != ignored] if type(ignored) is int else tensor
        return [int(values.min()), int(values.max())] if values.numel() else None


def own_parameters(module: Any) -> Iterator[tuple[str, Any]]:
    # Plain dict access: ZeRO-3's own dictionary gathers a weight that it is asked for.
    parameters = vars(module)["_parameters"]
    pairs = list(dict.items(parameters)) if isinstance(parameters, dict) else []
    return ((name, value) for name, value in pairs if value is not None)


def own_state(module: Any) -> Iterator[tuple[str, TensorKind, Any]]:
    """(name, kind, tensor) for the module's own parameters, buffers and plain tensor attributes."""
    yield from ((name, "parameter", value) for name, value in own_parameters(module))
    attributes = vars(module)
    yield from ((name, "buffer", value) for name, value in attributes["_buffers"].items() if value is not None)
    for name, value in list(attributes.items()):
        if is_tensor(value):
            yield name, "attribute", value
        elif type(value) in (list, tuple):
            yield from ((f"{name}[{i}]", "attribute", item) for i, item in enumerate(value[:4]) if is_tensor(item))


def walk_modules(root: Any) -> list[tuple[str, Any]]:
    """As `named_modules()`, without running any method that a model may have overridden."""
    found: dict[int, tuple[str, Any]] = {}
    pending = [("", root)]
    while pending:
        name, module = pending.pop()
        if module is not None and id(module) not in found:
            found[id(module)] = name, module
            if children := vars(module)["_modules"]:
                pending += reversed([(join(name, child), value) for child, value in children.items()])
    return list(found.values())


def whole_bytes(root: Any) -> int:
    """Of the weights that hold all their values."""
    weights = {id(each): each for _, module in walk_modules(root) for _, each in own_parameters(module)}
    with without_overrides():
        whole = (each for each in weights.values() if "ds_id" not in vars(each) and _shape(each) is not None)
        return sum(each.numel() * each.element_size() for each in whole if not each.is_meta)


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def as_ranges(numbers: Iterable[int]) -> Ranges:
    """DeepSpeed's ids mostly come in runs."""
    ranges: Ranges = []
    for number in numbers:
        if ranges and sum(ranges[-1]) == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, 1])
    return ranges
