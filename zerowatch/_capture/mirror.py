"""Keeps the rings off file systems where a mapped write can block or fault, and copies them to the run's folder."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
import threading
import time
import zlib
from pathlib import Path

from zerowatch._recording import format as fmt
from zerowatch._recording.liveness import is_alive

# Network file systems, and those that copy on write, where reserving blocks does not rule out SIGBUS.
_UNSAFE = re.compile(r"nfs|lustre|gpfs|cifs|smb|ceph|beegfs|weka|gluster|panfs|9p|virtiofs|fuse|afs|zfs|btrfs")
_PREFIX = "zerowatch-rings-"
_CHUNK, _EVERY_SECONDS = 1 << 16, 3
_EMPTY = zlib.crc32(bytes(_CHUNK))


def _is_unsafe(folder: Path) -> bool:
    try:
        mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    except OSError:
        return False
    real = folder.resolve()
    holders = [(len(point), order, kind) for order, (point, kind) in enumerate(mounts) if real.is_relative_to(point)]
    return bool(holders and _UNSAFE.match(max(holders)[2]))


def local_folder_for(folder: Path) -> Path | None:
    """Where to write instead of `folder`. None if that is a good place itself, or there is no better."""
    if chosen := os.environ.get("ZEROWATCH_LOCAL_DIR"):
        return Path(chosen).expanduser().absolute() / f"{_PREFIX}{folder.name}"
    if _is_unsafe(folder):
        for scratch in map(Path, (tempfile.gettempdir(), "/tmp", "/var/tmp")):
            if os.access(scratch, os.W_OK) and not _is_unsafe(scratch):
                return scratch / f"{_PREFIX}{folder.name}"
    return None


class Mirror:
    def __init__(self, local: Path, target: Path) -> None:
        self._local, self._target = local, target
        self._sums: dict[tuple[str, int], int] = {}
        self._wanted = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="zerowatch-mirror", daemon=True)

    def start(self) -> None:
        self._target.mkdir(parents=True)
        self.copy()
        self._thread.start()

    def hurry(self) -> None:
        self._wanted.set()

    def close(self) -> None:
        """The thread does the last copy too, so that a dead file server cannot keep the process from exiting."""
        self._is_closing = True
        self.hurry()
        self._thread.join(10)

    def _run(self) -> None:
        while True:
            self._wanted.wait(_EVERY_SECONDS)
            self._wanted.clear()
            is_last = self._is_closing
            with contextlib.suppress(OSError):
                self.copy(is_last)
            if is_last:
                return

    def copy(self, is_last: bool = False) -> None:
        began = time.time()
        for name in fmt.FILES:
            if (self._local / name).exists():
                self._copy_changes(name)
        # How far the copy reaches, so that a lagging one is not taken for a stalled rank.
        (self._target / fmt.COPY_FILE).write_bytes(fmt.encode_line(0, "copy", {"time": began, "final": is_last}))
        if is_last:
            shutil.rmtree(self._local)

    def _copy_changes(self, name: str) -> None:
        target = os.open(self._target / name, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            with (self._local / name).open("rb") as source:
                offset = 0
                while chunk := source.read(_CHUNK):
                    if (total := zlib.crc32(chunk)) != self._sums.get((name, offset), _EMPTY):
                        os.pwrite(target, chunk, offset)
                        self._sums[name, offset] = total
                    offset += len(chunk)
            os.ftruncate(target, offset)
        finally:
            os.close(target)


def finish_copies(launch: Path) -> None:
    """The launcher's last service: copy what this host's killed ranks could not."""
    for path in launch.glob(f"*/{fmt.HEADER_FILE}"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            header = json.loads(path.read_bytes())
            local = Path(header["local"])
            if local.name == f"{_PREFIX}{path.parent.name}" and local.is_dir() and is_alive(header) is False:
                Mirror(local, path.parent).copy(is_last=True)
