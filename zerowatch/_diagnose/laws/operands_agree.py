"""Operands agree in device, dtype and autograd state, and an index lies within its table."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from zerowatch._diagnose.laws.law import Breach, Held, Law, Unknown, Verdict
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.placement import Placement, find_placement
from zerowatch._format.parts import FrameTensor
from zerowatch._read.names import Tensor, tensors_of

# These refuse mixed floating-point types. Most other operations promote them.
_OF_ONE_DTYPE = re.compile(
    r"linear|MatMult|matmul|(add|ba?dd|b)?mm|einsum|conv\w*|(layer|group)_norm|scaled_dot_product_attention|lerp_?"
    r"|_allgather_base"
)
_PRODUCTS = ("linear", "MatMult", "matmul", "mm", "addmm", "bmm")
_CROSS_DEVICES = ("to", "copy_", "type_as", "Subscript")
_KERNELS = ("flash_attn", "flash_attn_interface", "triton", "xformers", "liger_kernel", "mamba_ssm", "causal_conv1d")


@dataclass
class _Breach(Breach):
    LAW = Law.OPERANDS_AGREE


@dataclass
class MixedDevices(_Breach):
    placement: Placement


@dataclass
class MixedDtypes(_Breach):
    dtypes: set[str]


@dataclass
class MixedWeights(_Breach):
    """DeepSpeed flattens and gathers several weights into one buffer."""

    weights: list[Tensor]


@dataclass
class BadIndex(_Breach):
    indexes: FrameTensor
    table: FrameTensor  # an embedding's weight, or the scores of a loss
    size: int


@dataclass
class InferenceTensor(_Breach):
    tensor: FrameTensor


@dataclass
class ChangedInPlace(_Breach):
    pass


@dataclass
class ChangedBase(_Breach):
    pass


def floating_weights(failure: Failure) -> list[Tensor]:
    survey = failure.note.model
    tables = reversed(failure.names.model_tables)
    table = next((table for table in tables if survey is None or table.id == survey.model), None)
    tensors = tensors_of(table) if table else []
    return [tensor for tensor in tensors if tensor.kind == "parameter" and "float" in tensor.dtype]


def _devices(tensors: list[FrameTensor]) -> set[str]:
    return {
        tensor.device for tensor in tensors if tensor.shape != [] or tensor.device != "cpu"
    }  # a scalar goes anywhere


def _floats(tensors: list[FrameTensor]) -> list[FrameTensor]:
    return [tensor for tensor in tensors if "float" in tensor.dtype and tensor.shape != []]


def _has_other_excuse(name: str, floats: list[FrameTensor], failure: Failure) -> bool:
    """Under autocast the dtypes may differ, and it is then the shapes that do not fit."""
    matrices = [tensor.shape for tensor in floats if tensor.shape and len(tensor.shape) > 1]
    do_not_fit = name in _PRODUCTS and len(matrices) > 1 and matrices[0][-1] not in matrices[1]
    return do_not_fit or bool(failure.frames_in("decorate_autocast"))


def _at_the_operation(failure: Failure) -> Iterator[Breach]:
    for frame in failure.operation_frames:
        operands = [tensor for tensor in frame.tensors if tensor.is_operand]
        floats = _floats(operands)
        dtypes = {tensor.dtype for tensor in floats}
        name = frame.operation
        if len(_devices(operands)) > 1 and name not in _CROSS_DEVICES:
            if placement := find_placement(failure, _devices(operands)):
                yield MixedDevices(*failure.place, name, placement)
        elif len(dtypes) > 1 and _OF_ONE_DTYPE.fullmatch(name) and not _has_other_excuse(name, floats, failure):
            weights = floating_weights(failure)
            if failure.is_in_zero and dtypes <= {weight.dtype for weight in weights}:
                yield MixedWeights(*failure.place, "the model's weights", weights)
            else:
                yield MixedDtypes(*failure.place, name, dtypes)
        elif frame.package in _KERNELS and "float32" in dtypes:
            halves = {weight.dtype for weight in floating_weights(failure)} - {"float32"}
            if len(halves) == 1 and floats[0].dtype == "float32":
                yield MixedDtypes(*failure.place, name, {"float32", *halves})
        else:
            yield from _autograd_state(failure, name, operands)


def _autograd_state(failure: Failure, name: str, operands: list[FrameTensor]) -> Iterator[Breach]:
    if failure.note.type != "RuntimeError" or not any(tensor.autograd in ("graph", "leaf") for tensor in operands):
        return
    if made := next((tensor for tensor in operands if tensor.autograd == "inference"), None):
        if name not in ("Add", "Sub"):  # these save nothing for backward
            yield InferenceTensor(*failure.place, made.state or made.name, made)
    elif name in ("relu_", "silu_") or (name.startswith("InPlace") and _has_no_other_fault(operands)):
        yield ChangedInPlace(*failure.place, operands[0].name)
    elif changed := next((tensor for tensor in operands if tensor.view == "changed"), None):
        yield ChangedBase(*failure.place, changed.name)


def _has_no_other_fault(operands: list[FrameTensor]) -> bool:
    if len(operands) == 1:
        return operands[0].view is not None
    return len(operands) == 2 and len({(repr(tensor.shape), tensor.dtype) for tensor in operands}) == 1


def _bad_index(failure: Failure) -> Iterator[Breach]:
    frame = failure.frames[-1]
    tensors = {tensor.name: tensor for tensor in frame.tensors}
    is_lookup = frame.function == "embedding"
    indexes = tensors.get("input" if is_lookup else "target")
    table = tensors.get("weight" if is_lookup else "input")
    if not (indexes and indexes.extremes and table and table.shape and table.shape != [0]):
        return
    size = table.shape[0] if is_lookup else table.shape[min(1, len(table.shape) - 1)]
    if indexes.extremes[0] < 0 or indexes.extremes[1] >= size:
        yield BadIndex(*failure.place, frame.function, indexes, table, size)


def _suspects(failure: Failure) -> Iterator[Breach]:
    """An operand that the line computes has no name, and so was not recorded."""
    held = [tensor for _, tensor in failure.tensors()]
    if placement := find_placement(failure, _devices(held)):
        yield MixedDevices(*failure.place, "the operation", placement)
    weights = floating_weights(failure)
    if failure.is_in_zero:
        if len({weight.dtype for weight in weights}) > 1:
            yield MixedWeights(*failure.place, "the model's weights", weights)
    else:
        near = [tensor for frame in failure.frames[-3:] for tensor in frame.tensors]
        yield MixedDtypes(*failure.place, "the operation", {tensor.dtype for tensor in _floats(near)})
    if made := next((tensor for tensor in held if tensor.autograd == "inference"), None):
        yield InferenceTensor(*failure.place, made.state or made.name, made)


def check(case: Case, failure: Failure) -> Verdict:
    if not failure.frames or not (failure.is_of_an_operation or failure.note.type == "TypeError"):
        return Unknown("no operation on tensors raised it")
    if breaches := [*_bad_index(failure), *_at_the_operation(failure)]:
        return breaches
    operands = failure.operands
    kinds = {(tensor.device, tensor.dtype, tensor.autograd) for tensor in operands}
    is_plain = len(kinds) == 1 and operands[0].autograd == "none" and "float" in operands[0].dtype
    if len(operands) > 1 and is_plain and not failure.frames[-1].library:
        return Held()
    return Unknown("not all that decides it is recorded of the operands", list(_suspects(failure)))
