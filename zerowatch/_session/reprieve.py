"""A launcher stops all its ranks once one has gone. A failing rank therefore waits for one that has yet to report."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from pathlib import Path

from zerowatch._capture.speaker import CLAIMS_FOLDER, claim_stem

_LONGEST_WAIT_SECONDS = 10


def _lock_file(launch: Path) -> Path:
    return launch.parent / CLAIMS_FOLDER / f"{claim_stem(launch.name, 'reprieve')}.1"


class Reprieve:
    """It is a lock on a file, so it also ends with its process, however that dies."""

    def __init__(self, launch: Path) -> None:
        path = _lock_file(launch)
        path.parent.mkdir(exist_ok=True)
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.ftruncate(self._descriptor, 0)
        self.is_held = True

    @property
    def is_awaited(self) -> bool:
        return os.fstat(self._descriptor).st_size > 0

    def end(self) -> None:
        self.is_held = False
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)


def wait_for_reprieve(launch: Path) -> None:
    """Tell its holder, if there is one, that this rank has failed, and wait for a while."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    with contextlib.suppress(OSError), _lock_file(launch).open("r+b", buffering=0) as file:
        file.write(b"!")
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return
            time.sleep(0.05)
