"""Reads xz and tar as streams. Left alone, the standard library takes as much memory as their headers ask for."""

from __future__ import annotations

import lzma
import tarfile
from collections.abc import Iterator
from typing import IO

from zerowatch._errors import UnreadableInput
from zerowatch._logs.source import BLOCK

_XZ_MEMORY = 80 << 20  # `xz -9` needs 65 MB
_LARGEST_TAR_HEADER = 64 << 10


class XzReader:
    """`lzma.open` takes no limit on memory."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name
        self._decompressor = lzma.LZMADecompressor(memlimit=_XZ_MEMORY)

    def read1(self, size: int) -> bytes:
        while True:
            packed = b""
            if self._decompressor.eof:  # another stream may follow
                packed = self._decompressor.unused_data or self._file.read(BLOCK)
                if not packed:
                    return b""
                self._decompressor = lzma.LZMADecompressor(memlimit=_XZ_MEMORY)
            elif self._decompressor.needs_input and not (packed := self._file.read(BLOCK)):
                raise EOFError
            if data := self._decompress(packed, size):
                return data

    def _decompress(self, packed: bytes, size: int) -> bytes:
        try:
            return self._decompressor.decompress(packed, size)
        except lzma.LZMAError as error:
            if "Memory usage limit" not in str(error):
                raise
            raise UnreadableInput(
                f"{self._name} takes over {_XZ_MEMORY >> 20} MB of memory to unpack, which is the limit: use "
                "`xzcat FILE | zerowatch explain -`"
            ) from error


class _HeaderGuard:
    """tarfile reads long names, pax headers and maps of holes whole, before it shows their member."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name
        self._position = 0
        self.next_header = 0

    def read(self, size: int) -> bytes:
        if self._position > self.next_header + _LARGEST_TAR_HEADER:
            raise UnreadableInput(
                f"{self._name} has a member whose name or header is over {_LARGEST_TAR_HEADER >> 10} KB, which is the "
                "limit: unpack what matters"
            )
        data = self._file.read(size)
        self._position += len(data)
        return data


def tar_members(file: IO[bytes], name: str) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    guard = _HeaderGuard(file, name)
    with tarfile.open(fileobj=guard, mode="r|") as archive:  # type: ignore[call-overload]
        for member in iter(archive.next, None):
            guard.next_header = archive.offset
            yield archive, member
            # tarfile would keep every header to the end.
            archive.members.clear()
            archive.pax_headers.clear()
