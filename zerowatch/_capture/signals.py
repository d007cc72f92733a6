"""What C writes for a process after Python no longer can: stacks at a deadly signal, and the exit code."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
from pathlib import Path

from zerowatch._recording import format as fmt


class LastWords:
    def __init__(self, folder: Path) -> None:
        self._descriptors: list[int] = []
        # Only where the signal is about to end the process anyway: a job with a handler of its own is left alone.
        self._has_sigterm = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        if self._has_sigterm:
            faulthandler.register(signal.SIGTERM, self._open(folder / fmt.SIGTERM_FILE), all_threads=False, chain=True)
        self._has_fatal = not faulthandler.is_enabled()
        if self._has_fatal:
            faulthandler.enable(self._open(folder / fmt.FATAL_FILE))
        with contextlib.suppress(ImportError, AttributeError, OSError):  # only glibc has on_exit
            self._write_code_at_exit(folder / fmt.EXIT_CODE_FILE)

    def _open(self, path: Path) -> int:
        self._descriptors.append(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666))
        return self._descriptors[-1]

    def _write_code_at_exit(self, path: Path) -> None:
        """Python does not show the code to `atexit`. glibc calls a handler as `handler(code, argument)`: fputc fits."""
        import ctypes

        libc = ctypes.CDLL(None)
        libc.on_exit.argtypes = ctypes.c_void_p, ctypes.c_void_p
        libc.fdopen.restype = ctypes.c_void_p
        if stream := libc.fdopen(self._open(path), b"a"):
            libc.on_exit(ctypes.cast(libc.fputc, ctypes.c_void_p), stream)

    def silence(self) -> None:
        """For a forked child. Unregistering would also undo any handler that the job has installed since."""
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in self._descriptors:
            os.dup2(nowhere, descriptor, inheritable=False)
        os.close(nowhere)

    def release(self) -> None:
        """So that another recording of this process can have the stacks."""
        self.silence()
        if self._has_sigterm and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.unregister(signal.SIGTERM)
        if self._has_fatal:
            faulthandler.disable()
