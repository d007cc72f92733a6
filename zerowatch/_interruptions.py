"""Tells an exception of the job's own from a fault of zerowatch's.

A signal handler runs wherever the main thread happens to be, zerowatch included, and may raise anything: a class of
its own at a pre-emption, TimeoutError at an alarm. So nothing inside a job is caught by its class alone.
"""

from __future__ import annotations

import functools
import itertools
import signal
import sys
from types import CodeType, FrameType, TracebackType

_OWN_PACKAGES = sys.stdlib_module_names | {"zerowatch"}


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _code_of(handler: object) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _is_handler(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given the frame that it interrupts. It may delete that argument, or uninstall itself."""
    for value in frame.f_locals.values():
        if value is caller or (type(value) is tuple and value and value[-1] is caller):
            return True
    return any(_code_of(signal.getsignal(number)) is frame.f_code for number in signal.valid_signals())


def is_interruption(error: BaseException) -> bool:
    """Whether a signal handler raised it, or another thread threw it into this one."""
    frames = []
    entry = error.__traceback__
    while entry is not None:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    for caller, frame in itertools.pairwise(frames):
        if _package(frame) != "zerowatch" and _is_handler(frame, caller):
            return True
    # zerowatch, Python's own modules and torch's C++ raise no class of the job's.
    is_foreign = type(error).__module__.partition(".")[0] not in _OWN_PACKAGES | {"torch"}
    return is_foreign and all(_package(frame) in _OWN_PACKAGES for frame in frames)


def raise_if_interruption(error: BaseException) -> None:
    if is_interruption(error):
        raise error


class tolerating:
    """`contextlib.suppress`, for zerowatch's own faults alone."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        return isinstance(error, self._kinds) and not is_interruption(error)
