"""The empty weight, if any, that a failing operation had in hand."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._format.parts import FrameTensor

_NOT_WHOLE = ("NOT_AVAILABLE", "INFLIGHT")
_ABOUT_EMPTINESS = re.compile(r"\b0\b|[12]-?D\b|dimension|empty|must be a matrix|not enough values")


def may_be_about_emptiness(message: str) -> bool:
    return bool(_ABOUT_EMPTINESS.search(message))


def could_be_about_emptiness(failure: Failure) -> bool:
    if failure.symptom in ("partitioned-weight", "load-into-partitioned", "init-on-partitioned"):
        return True
    is_in_deepspeed = bool(failure.frames) and failure.frames[-1].package == "deepspeed"
    is_about_shapes = failure.note.type in ("RuntimeError", "IndexError", "ValueError") and _ABOUT_EMPTINESS.search(
        failure.message
    )
    return failure.symptom is None and not is_in_deepspeed and bool(is_about_shapes)


def backward_met_an_empty_tensor(failure: Failure) -> bool:
    is_about_a_size = re.search(r"\(0\)|\[0\]|size 0|x0\b|\b0x\d|must be a matrix|[12]-?D\b", failure.message)
    return failure.is_in_autograd and failure.symptom != "recompute-empty-param" and bool(is_about_a_size)


def empty_weights(failure: Failure) -> list[FrameTensor]:
    """Each empty tensor that the failing code named: those on the failing line first, then from the inside out."""
    if not could_be_about_emptiness(failure):
        return []
    frames = failure.origin.frames
    last_module = max((place for place, frame in enumerate(frames) if frame.function == "_call_impl"), default=-1)
    last_own = max((place for place, frame in enumerate(frames) if not frame.library), default=-1)
    near = frames[max(0, last_module, min(last_own, len(frames) - 1)) :]
    found = [tensor for frame in reversed(near) for tensor in frame.tensors if tensor.shape == [0]]
    return sorted(found, key=lambda tensor: not tensor.on_line)


def placeholder(failure: Failure) -> FrameTensor | None:
    """A partitioned weight among those. One that is merely a local counts only if an empty tensor was really used."""
    weights = empty_weights(failure)
    if failure.symptom is None and not any(weight.on_line for weight in weights):
        return None
    # One that is in flight has been prefetched, and is empty until its module waits for it.
    return next((weight for weight in weights if weight.status in _NOT_WHOLE and weight.full_shape != [0]), None)
