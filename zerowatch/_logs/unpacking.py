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

from zerowatch._archives import TooManyMembers, open_zip
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout
from zerowatch._logs.containers import XzReader, tar_members
from zerowatch._logs.source import BLOCK, Source

_LOG_NAME = re.compile(
    r"((\.(std)?(out|err)|log|\.txt|\.dump)([.-][\d-]+)?|\.[oe]\d+|log[^.]*\.(jsonl|ndjson)|^[^.]+)(\.(gz|xz|bz2))?$"
    r"|^(log|stdout|stderr)\b",
    re.IGNORECASE,
)
# In a folder these would be data sets and old work. In an archive that somebody sent, they are the point.
_SENT_NAME = re.compile(r"\.(ipynb|jsonl|ndjson|zip|tar|tgz|gz|xz|bz2)$|log[^.]*\.(json|csv)$", re.IGNORECASE)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes], str], Any]] = {
    b"\x1f\x8b": lambda file, name: gzip.open(file),  # noqa: SIM115
    b"\xfd7zXZ\0": XzReader,
    **{b"BZh%d1AY&SY" % level: lambda file, name: bz2.open(file) for level in range(1, 10)},  # noqa: SIM115
}
_DAMAGE = (EOFError, OSError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_DEEPEST_FOLDER = 5
_MOST_LAYERS = 5
_GREATEST_RATIO = 500
_UNPACKED_FREELY = 128 << 20
_MOST_MEMBERS = 20_000
_LONGEST_NAME = 4096  # of a path on Linux
_LARGEST_INNER_ZIP = 256 << 20  # together with those that it is in


class _Stream(io.RawIOBase):
    """Reads in small parts, so that a cut file still gives up all that it has."""

    def __init__(self, file: Any, count: Callable[[int], None], on_damage: Callable[[], None]) -> None:
        self._file = file
        self._count = count
        self._on_damage = on_damage
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self._has_ended else self._file.read1(min(len(buffer), BLOCK))
        except UnreadableInput:
            raise
        except _DAMAGE:
            self._has_ended = True
            data = b""
            self._on_damage()
        self._count(len(data))
        buffer[: len(data)] = data
        return len(data)


class _Unpacker:
    """Of one file on disk, with whatever it holds."""

    def __init__(self, name: str, was_named: bool, problems: list[str], passed_over: list[str]) -> None:
        self._passed_over = passed_over
        self._name = name
        self._was_named = was_named
        self._problems = problems
        self._packed = self._unpacked = self._members = 0
        self._zip_bytes_held = 0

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
        if len(member) > _LONGEST_NAME:
            raise UnreadableInput(
                f"{self._name} has a member whose name is over {_LONGEST_NAME:,} characters, which is the limit: "
                "unpack what matters"
            )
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
        if self._members > _MOST_MEMBERS:
            raise TooManyMembers(self._name, _MOST_MEMBERS)

    def _in_streamed_zip(self, file: IO[bytes], name: str, layers: int) -> Iterator[Source]:
        """The index comes last, so the whole file is held in memory."""
        room = _LARGEST_INNER_ZIP - self._zip_bytes_held
        data = file.read(room + 1)
        if len(data) > room:
            raise UnreadableInput(f"{name} is a large zip file: give it as a file of its own")
        self._zip_bytes_held += len(data)
        yield from self._in_zip(io.BytesIO(data), name, layers)
        self._zip_bytes_held -= len(data)

    def _in_zip(self, file: IO[bytes], name: str, layers: int) -> Iterator[Source]:
        archive = open_zip(file, name, _MOST_MEMBERS)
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
                self._problems.append(f"{inner} is encrypted or damaged: unpack it first")
                continue
            if not layers:
                self._count_packed(min(member.compress_size, member.file_size))
            yield from self.sources(self._stream(opened, inner, self._count_unpacked), inner, layers + 1)

    def _in_tar(self, file: IO[bytes], name: str, layers: int) -> Iterator[Source]:
        try:
            for archive, member in tar_members(file, name):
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
            in_zip = self._in_streamed_zip if layers or not file.seekable() else self._in_zip
            yield from in_zip(file, name, layers)
        elif decompress or start[257:262] == b"ustar":
            packed = file if layers else self._stream(file, name, self._count_packed)
            if decompress:
                unpacked = self._stream(decompress(packed, name), name, self._count_unpacked)
                yield from self.sources(unpacked, name, layers + 1)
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
    if Path(path).is_char_device() or Path(path).is_block_device():
        problems.append(f"{path} is a device, and no log: give a file or a pipe, or - for standard input")
        return
    is_folder = os.path.isdir(path)
    for name in _logs_under(path, passed_over) if is_folder else [path]:
        try:
            with open(name, "rb", BLOCK) as file:
                yield from _Unpacker(name, not is_folder, problems, passed_over).sources(file, name)  # type: ignore[arg-type]
        except OSError as error:
            problems.append(f"cannot read {name}: {error.strerror}")
