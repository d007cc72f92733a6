"""The limits on files that are parsed whole."""

from __future__ import annotations

import errno
import os
import stat
from typing import BinaryIO

LARGEST_DOCUMENT = 64 << 20
MOST_VALUES = 1_000_000
DOCUMENT_LIMITS = f"{LARGEST_DOCUMENT >> 20} MB or {MOST_VALUES:,} values"


def open_regular(path: str | os.PathLike[str]) -> BinaryIO:
    """Opening a pipe waits for a writer, and a device may have no end."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file", os.fspath(path))
    return open(path, "rb")


def is_too_large(document: bytes) -> bool:
    """Of JSON or CSV. Parsed, a value of two bytes can take two hundred, so values count as well as bytes."""
    return len(document) > LARGEST_DOCUMENT or sum(map(document.count, (b",", b"[", b"{"))) > MOST_VALUES


def read_document(path: str | os.PathLike[str]) -> bytes | None:
    """None if it is too large to parse."""
    with open_regular(path) as file:
        document = file.read(LARGEST_DOCUMENT + 1)
    return None if is_too_large(document) else document
