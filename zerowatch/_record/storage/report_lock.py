"""A launcher stops all its ranks once one has gone. A failing rank therefore waits for one that has yet to report."""

from __future__ import annotations

import fcntl
import os
import time
from pathlib import Path

from zerowatch._format.header import Header
from zerowatch._interruptions import raise_if_interruption, tolerating
from zerowatch._record.storage.claims import claim_stem

_LONGEST_WAIT_SECONDS = 10


class ReportLock:
    """A lock on a file, so that it ends with its holder's process, however that dies."""

    def __init__(self, claims: Path, header: Header) -> None:
        # One launch can hold several jobs, and several attempts of one.
        job = [header.environment.get(name) for name in ("MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")]
        stem = claim_stem(f"{header.launch} {job}", "report")
        self._path = claims / f"{stem}.1"
        self._has_peers = header.world > 1
        self._descriptor: int | None = None

    def take(self) -> bool:
        """False if there is no need, this rank or another already holds it, or the file system has no locks."""
        if self.is_held or not self._has_peers:
            return False
        try:
            self._path.parent.mkdir(exist_ok=True)
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.ftruncate(self._descriptor, 0)
        except OSError as error:
            raise_if_interruption(error)
            self.release()
        return self.is_held

    @property
    def is_held(self) -> bool:
        return self._descriptor is not None

    @property
    def is_awaited(self) -> bool:
        with tolerating(OSError):
            return self._path.stat().st_size > 0
        return False

    def release(self) -> None:
        """A forked child must do this too: the lock lasts as long as any copy of the descriptor."""
        descriptor = self._descriptor
        self._descriptor = None
        if descriptor is not None:
            os.close(descriptor)

    def wait(self) -> None:
        """Tell its holder, if there is one, that this rank has failed, and wait for a while."""
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        with tolerating(OSError), self._path.open("r+b", buffering=0) as file:
            file.write(b"!")
            while time.monotonic() < deadline:
                with tolerating(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    return
                time.sleep(0.05)
