"""What C writes for a process after Python no longer can: stacks at a deadly signal, and the exit code."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

from zerowatch._format import layout
from zerowatch._interruptions import tolerating
from zerowatch._record.monitors import signal_dumps
from zerowatch._record.storage.files import open_for_good

# File name -> the descriptor that C writes it to. The handlers are installed once, and a later recording takes over
# their descriptors: removing a handler could also remove one that the job has installed since.
_descriptors: dict[str, int] = {}


def _open(path: Path) -> int:
    _descriptors[path.name] = open_for_good(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    return _descriptors[path.name]


def _redirect(descriptor: int, path: Path) -> None:
    opened = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(opened, descriptor, inheritable=False)
    os.close(opened)


def _write_code_at_exit(path: Path) -> None:
    """Python does not show the code to `atexit`. glibc calls a handler as `handler(code, argument)`: fputc fits."""
    libc = ctypes.CDLL(None)
    libc.on_exit.argtypes = ctypes.c_void_p, ctypes.c_void_p
    libc.fdopen.restype = ctypes.c_void_p
    if stream := libc.fdopen(_open(path), b"a"):
        libc.on_exit(ctypes.cast(libc.fputc, ctypes.c_void_p), stream)


def write_to(folder: Path) -> None:
    if _descriptors:
        for name, descriptor in _descriptors.items():
            _redirect(descriptor, folder / name)
        return
    signal_dumps.dump_at_sigterm(lambda: _open(folder / layout.SIGTERM_FILE))
    signal_dumps.dump_at_fatal_signals(lambda: _open(folder / layout.FATAL_FILE))
    with tolerating(AttributeError, OSError):  # only glibc has on_exit
        _write_code_at_exit(folder / layout.EXIT_CODE_FILE)


def silence() -> None:
    for descriptor in _descriptors.values():
        _redirect(descriptor, Path(os.devnull))
