"""Stacks at a deadly signal. A Python handler would not run while the main thread is in C, so faulthandler does it."""

from __future__ import annotations

import faulthandler
import os
import signal
from pathlib import Path

from zerowatch._recording import format as fmt


class SignalDumps:
    def __init__(self, folder: Path) -> None:
        self._descriptors: list[int] = []
        # Only where the signal is about to end the process anyway: a job with a handler of its own is left alone.
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.register(signal.SIGTERM, self._open(folder / fmt.SIGTERM_FILE), all_threads=False, chain=True)
        if not faulthandler.is_enabled():
            faulthandler.enable(self._open(folder / fmt.FATAL_FILE))

    def _open(self, path: Path) -> int:
        self._descriptors.append(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666))
        return self._descriptors[-1]

    def silence(self) -> None:
        """For a forked child. Unregistering would also undo any handler that the job has installed since."""
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in self._descriptors:
            os.dup2(nowhere, descriptor, inheritable=False)
        os.close(nowhere)
