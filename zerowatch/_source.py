"""The hash by which a reader knows that a source file is still the one that the job ran."""

from __future__ import annotations

import hashlib
import os
import stat
from typing import NamedTuple

from zerowatch._interruptions import tolerating

COMMIT = "commit"  # among the files' paths
_LARGEST = 2 << 20


class Source(NamedTuple):
    data: bytes
    digest: str
    modified: float


def read_source(file: str) -> Source | None:
    with tolerating(OSError, ValueError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST:
            with open(file, "rb") as opened:
                data = opened.read(_LARGEST)
            return Source(data, hashlib.sha256(data).hexdigest()[:16], status.st_mtime)
    return None
