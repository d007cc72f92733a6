"""Reads small tensors without waiting for a GPU: a copy is queued now, and looked at once the device has passed it."""

from __future__ import annotations

import ctypes
import sys
import zlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from zerowatch._interruptions import raise_if_interruption

T = TypeVar("T")
_MOST_HASHED = 2048  # elements of a tensor


def is_capturing() -> bool:
    """While a CUDA graph is captured, a copy or an event would become a node of it, and a read would spoil it."""
    cuda = sys.modules["torch"].cuda
    try:
        return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())
    except RuntimeError as error:  # the device has failed, and must be left alone too
        raise_if_interruption(error)
        return True


def is_readable(value: Any) -> bool:
    """A subclass may run code of its own, or a collective, when it is read."""
    torch = sys.modules["torch"]
    if type(value) is not torch.Tensor:
        return False
    if value.layout is not torch.strided or value.is_nested:
        return False
    return bool(value.is_cpu or (value.is_cuda and not is_capturing()))


class Reading(Generic[T]):
    """`value` must not be asked for before a later `Marker` has been passed, unless `is_ready`."""

    __slots__ = ("_copy", "_read", "_value")

    def __init__(self, tensor: Any, read: Callable[[Any], T]) -> None:
        self._read = read
        self._copy = None
        if tensor.is_cpu:
            self._value = read(tensor)
        else:  # torch takes pinned memory for a copy that does not block
            self._copy = tensor.detach().to("cpu", non_blocking=True)

    @property
    def is_ready(self) -> bool:
        return self._copy is None

    @property
    def value(self) -> T:
        if self._copy is not None:
            self._value = self._read(self._copy)
            self._copy = None
        return self._value


class Marker:
    """A place in the work of a CUDA device's current stream."""

    def __init__(self, device: Any) -> None:
        cuda = sys.modules["torch"].cuda
        self._event = cuda.Event()
        self._event.record(cuda.current_stream(device))

    def is_passed(self) -> bool:
        try:
            return not is_capturing() and bool(self._event.query())
        except RuntimeError as error:  # the device has failed, which the job is about to learn
            raise_if_interruption(error)
            return False


def read_number(tensor: Any) -> Reading[float]:
    return Reading(tensor, lambda host: float(host.item()))


def read_numbers(tensors: list[Any]) -> Reading[list[float]]:
    if len(tensors) == 1:
        return Reading(tensors[0], lambda host: [float(host.item())])
    return Reading(sys.modules["torch"].stack(tensors), lambda host: list(host.flatten().tolist()))


def _checksum(host: Any) -> int:
    # Not through numpy(), after which torch refuses to resize the job's tensor.
    return zlib.crc32(ctypes.string_at(host.data_ptr(), host.numel() * host.element_size()))


def read_hash(tensor: Any) -> Reading[int]:
    """Of a large tensor, only elements at even distances count."""
    if tensor.numel() > _MOST_HASHED:
        while not tensor.is_contiguous() and tensor.dim() > 1:  # flattening it would copy all of it
            tensor = tensor[0]
        tensor = tensor.detach().flatten()[:: tensor.numel() // _MOST_HASHED | 1]
    return Reading(tensor.contiguous(), _checksum)
