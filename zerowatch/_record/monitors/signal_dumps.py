"""faulthandler's dumps at a deadly signal, for as long as the job has no use of its own for faulthandler or the signal.

faulthandler has one place for each signal, and on leaving it puts back the handler that it first found. So zerowatch
leaves before the job comes, and keeps whatever has been installed over its own handlers since.
"""

from __future__ import annotations

import ctypes
import faulthandler
import signal
import sys
from collections.abc import Callable
from typing import Any

from zerowatch._record.hooks.wrapping import around, disguise

_FATAL = (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)
_ACTION_BYTES = 256  # more than any C library's `struct sigaction`
_handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_sigaction = ctypes.CDLL(None).sigaction
_disable = faulthandler.disable
_unregister = faulthandler.unregister
_ours: dict[int, int] = {}  # signal -> the address of the handler that zerowatch had installed


def _leave(numbers: tuple[int, ...], remove: Callable[[], object]) -> None:
    if numbers[0] not in _ours:
        return
    later = {}
    for number in numbers:
        if _ours.pop(number) != _handler_of(number):
            later[number] = ctypes.create_string_buffer(_ACTION_BYTES)
            _sigaction(number, None, later[number])
    remove()
    for number, action in later.items():
        _sigaction(number, action, None)


def _leave_sigterm(signum: object = None, *_: Any, **__: Any) -> None:
    if signum == signal.SIGTERM:
        _leave((signal.SIGTERM,), lambda: _unregister(signal.SIGTERM))


def _leave_fatal(*_: Any, **__: Any) -> None:
    _leave(_FATAL, _disable)


def _call_before(owner: Any, name: str, action: Callable[..., None]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, disguise(around(original, action), original))


def dump_at_sigterm(open_file: Callable[[], int]) -> None:
    """Only where the signal is about to end the process anyway. Python does not know of a handler that C installed."""
    if _handler_of(signal.SIGTERM):
        return
    faulthandler.register(signal.SIGTERM, open_file(), all_threads=False, chain=True)
    _ours[signal.SIGTERM] = _handler_of(signal.SIGTERM)
    _call_before(faulthandler, "register", _leave_sigterm)
    _call_before(faulthandler, "unregister", _leave_sigterm)
    _call_before(sys.modules["_signal"], "signal", _leave_sigterm)  # beneath any `from signal import signal`


def dump_at_fatal_signals(open_file: Callable[[], int]) -> None:
    if faulthandler.is_enabled():
        return
    faulthandler.enable(open_file())
    _ours.update({number: _handler_of(number) for number in _FATAL})
    _call_before(faulthandler, "enable", _leave_fatal)
    _call_before(faulthandler, "disable", _leave_fatal)
