"""The limits on archives, for bundles and for logs."""

from __future__ import annotations

import io
import os
import zipfile
from typing import IO

from zerowatch._errors import UnreadableInput

MOST_MEMBERS = 20_000
_LARGEST_INDEX = 8 << 20


def too_many_members(name: str) -> UnreadableInput:
    return UnreadableInput(f"{name} holds over {MOST_MEMBERS:,} files, which is the limit: unpack what matters")


class _IndexGuard(io.BufferedReader):
    """zipfile reads the whole index at once, and parses it before it can be counted."""

    label = ""
    is_open = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.is_open and size is not None and size > _LARGEST_INDEX:
            raise too_many_members(self.label)
        return super().read(size)


def open_zip(file: str | os.PathLike[str] | IO[bytes], name: str) -> zipfile.ZipFile:
    guard = _IndexGuard(io.FileIO(file) if isinstance(file, str | os.PathLike) else file)  # type: ignore[arg-type]
    guard.label = name
    try:
        archive = zipfile.ZipFile(guard)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError) as error:
        raise UnreadableInput(f"{name} is a cut or damaged zip file ({error}): fetch it again") from error
    guard.is_open = True
    if len(archive.infolist()) > MOST_MEMBERS:
        raise too_many_members(name)
    return archive
