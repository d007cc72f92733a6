"""Finds the log files among some paths, and reads each as blocks of UTF-8."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import itertools
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

from zerowatch._errors import UnreadableInput

BLOCK = 1 << 16
_LOG_NAME = re.compile(r"(\.(log|out|err|txt)(\.\d+)?|\.[oe]\d+|^[^.]+)(\.gz)?$|^(log|stdout|stderr)\b", re.IGNORECASE)
_RANK_IN_PATH = re.compile(r"rank[_-]?(\d{1,6})\D*$|/(\d{1,6})/std(?:err|out)\.log")
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\t\n\r\x1b\x08\x07\x0c"))
_DEEPEST = 5


class NotText(UnreadableInput):
    """Skipped in a folder, and an error where the file was named."""


@dataclass
class Source:
    path: str  # "-" for standard input
    was_named: bool
    problems: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path

    @property
    def rank(self) -> int | None:
        found = _RANK_IN_PATH.search("/" + "/".join(Path(self.path).parts[-2:]))
        return int(found[1] or found[2]) if found else None

    def blocks(self) -> Iterator[bytes]:
        with contextlib.ExitStack() as stack:
            raw = sys.stdin.buffer if self.path == "-" else stack.enter_context(open(self.path, "rb"))
            is_gzip = cast(io.BufferedReader, raw).peek(2)[:2] == b"\x1f\x8b"
            file = cast(IO[bytes], gzip.GzipFile(fileobj=raw) if is_gzip else raw)
            yield from self._as_utf8(self._read(file, is_gzip))

    def _read(self, file: IO[bytes], is_gzip: bool) -> Iterator[bytes]:
        block = b""
        try:
            # In small reads, so that a cut archive still gives up all that it has.
            while part := cast(gzip.GzipFile, file).read1(BLOCK - len(block)) if is_gzip else file.read(BLOCK):
                block += part
                if len(block) >= BLOCK:
                    yield block
                    block = b""
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.problems.append(f"{self.name} is a cut or damaged gzip file; what comes before the damage was read")
        if block:
            yield block

    def _as_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        first = next(blocks, b"")
        # PowerShell's `>` writes UTF-16. A log that was rotated by truncation begins with a run of NUL.
        encoding = json.detect_encoding(re.sub(b"^\0{4,}", b"", first))
        if not encoding.startswith("utf-8"):
            blocks = (
                text.encode() for text in codecs.iterdecode(itertools.chain([first], blocks), encoding, "replace")
            )
            first = next(blocks, b"")
        if len(first) < BLOCK // 4 and not first.removeprefix(codecs.BOM_UTF8).strip():
            raise NotText(next(iter(self.problems), f"{self.name} is empty"))
        sample = first[:8192].replace(b"\0", b"")  # a rotated or network-written log can have runs of NUL
        if len(sample) - len(sample.translate(None, _CONTROL_BYTES)) > len(sample) / 25 or (
            not sample and len(first) < BLOCK
        ):
            raise NotText(f"{self.name} is a binary file: neither a log nor a zerowatch recording")
        yield first
        yield from blocks


def find_sources(path: str) -> list[Source]:
    if not os.path.isdir(path):
        return [Source(path, was_named=True)]
    found = []
    for folder, folders, files in os.walk(path):
        is_deep = len(Path(folder).relative_to(path).parts) >= _DEEPEST
        folders[:] = sorted(
            name for name in folders if not is_deep and not name.startswith(".") and name != "site-packages"
        )
        paths = (os.path.join(folder, name) for name in sorted(files) if _LOG_NAME.search(name))
        found += [Source(file, was_named=False) for file in paths if os.path.isfile(file)]
    return found
