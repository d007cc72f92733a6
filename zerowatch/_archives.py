"""The limits on zip files: bundles, logs, and the files that `torch.save` writes."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Sequence
from typing import IO

from zerowatch._errors import UnreadableInput

MOST_MEMBERS = 200_000  # a rank has up to 16 files in a bundle
_LARGEST_INDEX = 24 << 20
_ENTRY_START = b"PK\x01\x02"
_ENTRY_BYTES = 74  # of a member in the index, less its name
# zipfile unpacks a read of any other kind whole, whatever size the member states.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_TOO_LONG = "has a longer list of files than zerowatch reads"


class TooManyMembers(UnreadableInput):
    def __init__(self, name: str, most: int) -> None:
        super().__init__(f"{name} holds over {most:,} files, which is the limit: unpack what matters")


def index_refusal(members: Sequence[zipfile.ZipInfo]) -> str | None:
    """Why `open_zip` would refuse a file with these members. It reads on from the file's name."""
    if len(members) > MOST_MEMBERS:
        return f"holds over {MOST_MEMBERS:,} files, which is the limit"
    if sum(_ENTRY_BYTES + len(member.filename) for member in members) > _LARGEST_INDEX:
        return _TOO_LONG
    if any(member.compress_type not in _BOUNDED_METHODS for member in members):
        return "is packed with bzip2, LZMA or another unusual method"
    return None


class _IndexGuard(io.BufferedReader):
    """zipfile reads the whole index at once, and parses it before it can be counted."""

    label = ""
    most_members = 0
    is_open = False

    def read(self, size: int | None = -1, /) -> bytes:
        if self.is_open:
            return super().read(size)
        data = super().read(min(size, _LARGEST_INDEX + 1) if size else size)
        if data.count(_ENTRY_START) > self.most_members:
            raise TooManyMembers(self.label, self.most_members)
        if len(data) > _LARGEST_INDEX:
            raise UnreadableInput(f"{self.label} {_TOO_LONG}: unpack it first")
        return data


def open_zip(file: str | os.PathLike[str] | IO[bytes], name: str, most_members: int = MOST_MEMBERS) -> zipfile.ZipFile:
    """Each read of a member must state its size: without one, zipfile unpacks up to 1 GB at once."""
    guard = _IndexGuard(io.FileIO(file) if isinstance(file, str | os.PathLike) else file)  # type: ignore[arg-type]
    guard.label = name
    guard.most_members = most_members
    try:
        archive = zipfile.ZipFile(guard)
        # The limits on compression rest on these sizes.
        if sum(member.compress_size for member in archive.infolist()) > guard.seek(0, os.SEEK_END):
            raise zipfile.BadZipFile("its members are larger than it is")
    except UnreadableInput:
        raise
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError) as error:
        raise UnreadableInput(f"{name} is a cut or damaged zip file ({error}): fetch it again") from error
    guard.is_open = True
    if refusal := index_refusal(archive.infolist()):
        raise UnreadableInput(f"{name} {refusal}: unpack it first")
    return archive
