"""The bounded files of a recording. What they are given is in the page cache at once, so it survives SIGKILL."""

from __future__ import annotations

import fcntl
import json
import mmap
import os
import threading
from collections import deque
from pathlib import Path

from zerowatch._format import layout
from zerowatch._format.header import Header
from zerowatch._format.notes import Share
from zerowatch._format.record import from_json, to_json
from zerowatch._interruptions import raise_if_interruption, tolerating

_MB = 1 << 20
_HIGH_DESCRIPTOR = 900
# Each kind of record has its own share, so that a flood of one cannot crowd out the crash.
JOURNAL_SHARES: dict[Share, int] = {
    "models": 10 * _MB,
    "names": 8 * _MB,
    "patterns": 8 * _MB,
    "history": 8 * _MB,
    "pins": 6 * _MB,
    "ending": 2 * _MB,
}


def open_for_good(path: Path, flags: int) -> int:
    """With a high number. A job that closes all descriptors, and opens its own files, reuses the low ones."""
    opened = os.open(path, flags, 0o666)
    try:
        descriptor = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
    except OSError as error:  # the limit on open files is lower
        raise_if_interruption(error)
        return opened
    os.close(opened)
    return descriptor


def map_new_file(path: Path, size: int) -> mmap.mmap:
    """Map a file whose blocks are all reserved: writing to a hole on a full disk would be SIGBUS."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
        elif os.write(descriptor, bytes(size)) != size:
            raise OSError(f"no room for {path}")
        return mmap.mmap(descriptor, size)
    except OSError:
        path.unlink()
        raise
    finally:
        os.close(descriptor)


class LineRing:
    """Lines in a fixed space; the newest overwrite the oldest."""

    def __init__(self, path: Path, size: int) -> None:
        self._map = map_new_file(path, size)
        self._size = size
        self._position = 0
        self._queue: deque[bytes] = deque()
        self._writing = threading.Lock()

    def append(self, line: bytes) -> None:
        if len(line) > self._size // 4:
            return
        self._queue.append(line)
        # Nobody waits for the lock: whoever holds it also writes the lines that others queue meanwhile.
        while self._queue and self._writing.acquire(blocking=False):
            try:
                while self._queue:
                    self._write(self._queue.popleft())
            finally:
                self._writing.release()

    def _write(self, line: bytes) -> None:
        start = self._position
        if start + len(line) > self._size:
            self._map[start:] = bytes(self._size - start)
            start = 0
        self._position = start + len(line)
        self._map[start : self._position] = line


class Journal:
    """Lines that are never overwritten, up to a cap for each share."""

    def __init__(self, path: Path) -> None:
        self._descriptor = open_for_good(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        self.room = dict(JOURNAL_SHARES)

    def append(self, share: Share, line: bytes) -> bool:
        """False once the share is used up. OSError if the disk is."""
        self.room[share] -= len(line)
        if self.room[share] <= 0:
            return False
        if os.write(self._descriptor, line) != len(line):
            raise OSError("the disk is full")
        return True


def ignore_in_git(folder: Path) -> None:
    """Only for a folder that is ours alone. ZEROWATCH_DIR may hold the user's files too."""
    with tolerating(OSError), (folder / layout.IGNORE_FILE).open("x") as file:
        file.write("*\n")


def begin_folder(folder: Path, header: Header) -> Journal:
    folder.mkdir(parents=True)
    (folder / layout.HEADER_FILE).write_text(json.dumps(to_json(header), indent=1))
    ignore_in_git(folder)
    journal = Journal(folder / layout.JOURNAL_FILE)
    journal.append("names", layout.encode_line(header))
    return journal


def read_header(folder: Path) -> Header:
    """It raises OSError, ValueError or TypeError if there is none."""
    return from_json(Header, json.loads((folder / layout.HEADER_FILE).read_bytes()))
