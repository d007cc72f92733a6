"""Finds the logs in folders, archives and compressed files. Each is read as a stream, and nothing is extracted."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from zerowatch._archives import MOST_MEMBERS, open_zip, too_many_members
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout
from zerowatch._logs.source import BLOCK, Source

_LOG_NAME = re.compile(
    r"((\.(std)?(out|err)|log|\.txt|\.dump)([.-][\d-]+)?|\.[oe]\d+|log[^.]*\.(jsonl|ndjson)|^[^.]+)(\.(gz|xz|bz2))?$"
    r"|^(log|stdout|stderr)\b",
    re.IGNORECASE,
)
# In a folder these would be data sets and old work. In an archive that somebody sent, they are the point.
_SENT_NAME = re.compile(r"\.(ipynb|jsonl|ndjson|zip|tar|tgz|gz|xz|bz2)$|log[^.]*\.(json|csv)$", re.IGNORECASE)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_DAMAGE = (EOFError, OSError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_DEEPEST_FOLDER, _MOST_LAYERS = 5, 5
_GREATEST_RATIO, _UNPACKED_FREELY = 500, 128 << 20
_LARGEST_INNER_ZIP = 256 << 20


class _Stream(io.RawIOBase):
    """Reads in small parts, so that a cut file still gives up all that it has."""

    def __init__(self, file: Any, count: Callable[[int], None], on_damage: Callable[[], None]) -> None:
        self._file, self._count, self._on_damage = file, count, on_damage
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self._has_ended else self._file.read1(min(len(buffer), BLOCK))
        except UnreadableInput:
            raise
        except _DAMAGE:
            self._has_ended, data = True, b""
            self._on_damage()
        self._count(len(data))
        buffer[: len(data)] = data
        return len(data)


class _Unpacker:
    """Of one file on disk, with whatever it holds."""

    def __init__(self, name: str, was_named: bool, problems: list[str], passed_over: list[str]) -> None:
        self._passed_over = passed_over
        self._name, self._was_named, self._problems = name, was_named, problems
        self._packed = self._unpacked = self._members = 0

    def _count_packed(self, size: int) -> None:
        self._packed += size

    def _count_unpacked(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > max(_UNPACKED_FREELY, _GREATEST_RATIO * self._packed):
            raise UnreadableInput(
                f"{self._name} unpacks to over {_GREATEST_RATIO} times its size, which is the limit: if it is a log, "
                "unpack it and give the plain text"
            )

    def _stream(self, file: Any, name: str, count: Callable[[int], None]) -> io.BufferedReader:
        problem = f"{name} is cut or damaged; what comes before the damage was read"
        return io.BufferedReader(_Stream(file, count, lambda: self._problems.append(problem)), BLOCK)

    def _is_wanted(self, member: str, size: int) -> bool:
        path = PurePath(member)
        if path.name == layout.NOTES_FILE:
            raise UnreadableInput(f"{self._name} holds a recording: unpack it, and give explain the folder")
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
        if not size or is_hidden:
            return False
        if _LOG_NAME.search(path.name) or _SENT_NAME.search(path.name):
            return True
        self._passed_over.append(f"{self._name}/{member}")
        return False

    def _count_members(self, count: int) -> None:
        self._members += count
        if self._members > MOST_MEMBERS:
            raise too_many_members(self._name)

    def _in_zip(self, file: io.BufferedReader, name: str, layers: int) -> Iterator[Source]:
        whole: IO[bytes] = file
        if layers or not file.seekable():  # the index comes last
            whole = io.BytesIO(data := file.read(_LARGEST_INNER_ZIP + 1))
            if len(data) > _LARGEST_INNER_ZIP:
                raise UnreadableInput(f"{name} is a large zip file: give it as a file of its own")
        archive = open_zip(whole, name)
        self._count_members(len(archive.infolist()))
        if "[Content_Types].xml" in archive.namelist():
            raise UnreadableInput(f"{name} is an office document: save the log as plain text")
        for member in archive.infolist():
            if member.is_dir() or not self._is_wanted(member.filename, member.file_size):
                continue
            inner = f"{name}/{member.filename}"
            try:
                opened = archive.open(member)
            except (*_DAMAGE, RuntimeError):
                self._problems.append(f"{inner} is encrypted, damaged or packed in an unusual way: unpack it first")
                continue
            if not layers:
                self._count_packed(min(member.compress_size, member.file_size))
            yield from self.sources(self._stream(opened, inner, self._count_unpacked), inner, layers + 1)

    def _in_tar(self, file: IO[bytes], name: str, layers: int) -> Iterator[Source]:
        try:
            with tarfile.open(fileobj=file, mode="r|") as archive:
                for member in archive:
                    self._count_members(1)
                    if member.isfile() and self._is_wanted(member.name, member.size):
                        inner = f"{name}/{member.name}"
                        # Holes unpack to more than was stored.
                        count = self._count_unpacked if member.issparse() else lambda size: None
                        yield from self.sources(self._stream(archive.extractfile(member), inner, count), inner, layers)
        except UnreadableInput:
            raise
        except (*_DAMAGE, RecursionError):
            self._problems.append(f"{name} is cut or damaged; what comes before the damage was read")

    def sources(self, file: io.BufferedReader, name: str, layers: int = 0) -> Iterator[Source]:
        if layers > _MOST_LAYERS:
            raise UnreadableInput(f"{self._name} is packed over {_MOST_LAYERS} times, which is the limit: unpack it")
        start = file.peek(512)[:512]
        decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            yield from self._in_zip(file, name, layers)
        elif decompress or start[257:262] == b"ustar":
            packed = file if layers else self._stream(file, name, self._count_packed)
            if decompress:
                yield from self.sources(self._stream(decompress(packed), name, self._count_unpacked), name, layers + 1)
            else:
                yield from self._in_tar(packed, name, layers + 1)
        else:
            yield Source(name, file, self._was_named and name == self._name)


def _logs_under(path: str, passed_over: list[str]) -> Iterator[str]:
    for folder, folders, files in os.walk(path):
        is_deep = len(Path(folder).relative_to(path).parts) >= _DEEPEST_FOLDER
        folders[:] = sorted(
            name for name in folders if not is_deep and not name.startswith(".") and name != "site-packages"
        )
        for name in sorted(files):
            file = os.path.join(folder, name)
            if _LOG_NAME.search(name) and os.path.isfile(file):
                yield file
            elif not name.startswith("."):
                passed_over.append(file)


def find_sources(path: str, problems: list[str], passed_over: list[str]) -> Iterator[Source]:
    """Each must be read before the next is asked for. "-" is standard input."""
    if path == "-":
        stream: Any = sys.stdin.buffer
        yield from _Unpacker("standard input", True, problems, passed_over).sources(stream, "standard input")
        return
    is_folder = os.path.isdir(path)
    for name in _logs_under(path, passed_over) if is_folder else [path]:
        try:
            with open(name, "rb", BLOCK) as file:
                yield from _Unpacker(name, not is_folder, problems, passed_over).sources(file, name)  # type: ignore[arg-type]
        except OSError as error:
            problems.append(f"cannot read {name}: {error.strerror}")
