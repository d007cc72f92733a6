"""Copies a recording from local storage to the run's folder.

It is a process of its own. A thread that waits for a dead file server can keep its process from exiting, and a process
can also finish the copy after its rank is killed.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import time
import zlib
from pathlib import Path

from zerowatch._format import layout
from zerowatch._format.header import CopyMark
from zerowatch._format.liveness import is_alive
from zerowatch._interruptions import raise_if_interruption, tolerating
from zerowatch._record.storage.claims import CLAIMS_FOLDER
from zerowatch._record.storage.files import read_header

LOCAL_PREFIX = "zerowatch-"
# The recording process makes one of these files to ask for a copy. The copier removes it when that copy is done.
COPY_REQUEST = "copy-now"
LAST_REQUEST = "copy-last"
_CHUNK = 1 << 16
_EMPTY = zlib.crc32(bytes(_CHUNK))
_POLL_SECONDS = 0.1
_WRITTEN_AFTER_EXIT = (layout.HEADER_FILE, layout.SIGTERM_FILE, layout.FATAL_FILE, layout.EXIT_CODE_FILE)


def copy_interval(world: int) -> float:
    """Seconds between copies. It grows with the job, so that all ranks together open some 130 files a second."""
    return max(3.0, world / 32)


class Copy:
    def __init__(self, local: Path, target: Path) -> None:
        self._local = local
        self._target = target
        self._sums: dict[tuple[str, int], int] = {}
        self._sizes: dict[str, int] = {}

    def update(self, is_final: bool = False) -> None:
        began = time.time()
        if not self._sizes:
            self._target.mkdir(parents=True, exist_ok=True)
        for name in layout.FILES:
            if (self._local / name).exists():
                self._copy_changes(name)
        # How far the copy reaches, so that a lagging one is not taken for a stalled rank.
        line = layout.encode_line(CopyMark(time=began, final=is_final))
        self._write(layout.COPY_FILE, {0: line}, len(line))

    def _copy_changes(self, name: str) -> None:
        data = memoryview((self._local / name).read_bytes())
        chunks = {offset: data[offset : offset + _CHUNK] for offset in range(0, len(data), _CHUNK)}
        sums = {(name, offset): zlib.crc32(chunk) for offset, chunk in chunks.items()}
        changed = {key[1]: bytes(chunks[key[1]]) for key, total in sums.items() if total != self._sums.get(key, _EMPTY)}
        if changed or len(data) != self._sizes.get(name, 0):
            self._write(name, changed, len(data))
        self._sums.update(sums)
        self._sizes[name] = len(data)

    def _write(self, name: str, chunks: dict[int, bytes], size: int) -> None:
        descriptor = os.open(self._target / name, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            for offset, chunk in chunks.items():
                if os.pwrite(descriptor, chunk, offset) != len(chunk):
                    raise OSError("the disk is full")
            os.ftruncate(descriptor, size)
        finally:
            os.close(descriptor)

    def release_space(self) -> None:
        """A scheduler may end this process along with its rank, which must not leave the rings behind."""
        for name in layout.FILES:
            if name not in _WRITTEN_AFTER_EXIT:
                (self._local / name).unlink(missing_ok=True)

    def finish(self) -> None:
        self.update(is_final=True)
        shutil.rmtree(self._local)
        launch = self._local.parent
        with tolerating(OSError):
            if set(os.listdir(launch)) <= {CLAIMS_FOLDER}:
                shutil.rmtree(launch / CLAIMS_FOLDER, ignore_errors=True)
                launch.rmdir()


def _lock(local: Path) -> int:
    descriptor = os.open(local, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def keep_copying(local: Path, target: Path) -> None:
    """Until the recording process has ended. If the last copy fails, the local one stays."""
    header = read_header(local)
    _lock(local)
    copy = Copy(local, target)
    due = 0.0
    is_final = False
    while is_alive(header):
        requests = [name for name in (COPY_REQUEST, LAST_REQUEST) if (local / name).exists()]
        if requests or (time.monotonic() >= due and not is_final):
            is_final = is_final or LAST_REQUEST in requests
            try:
                copy.update(is_final)
            except OSError as error:
                raise_if_interruption(error)
                time.sleep(1)
                continue
            if is_final:
                copy.release_space()
            for name in requests:
                (local / name).unlink(missing_ok=True)
            due = time.monotonic() + header.copy_seconds
        time.sleep(_POLL_SECONDS)
    copy.finish()


def finish_copies(launch: Path) -> None:
    """Wait for the copiers of this host's dead ranks, and do the work of those that were killed too."""
    for path in launch.glob(f"*/{layout.HEADER_FILE}"):
        with tolerating(OSError, ValueError, TypeError):
            header = read_header(path.parent)
            local = Path(header.local or "")
            is_ours = local.parts[-2:] == (f"{LOCAL_PREFIX}{launch.name}", path.parent.name)
            if is_ours and is_alive(header) is False:
                descriptor = _lock(local)
                try:
                    if local.is_dir():
                        Copy(local, path.parent).finish()
                finally:
                    os.close(descriptor)
