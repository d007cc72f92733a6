"""One log file, as blocks of UTF-8."""

from __future__ import annotations

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO

from zerowatch._errors import UnreadableInput

BLOCK = 1 << 16
_RANK_IN_PATH = re.compile(r"rank[_-]?(\d{1,6})\D*$|/(\d{1,6})/std(?:err|out)\.log")
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\t\n\r\x1b\x08\x07\x0c"))
_AS_TEXT = "save the log as plain text"
_OTHER_FORMATS = {  # how it begins -> what it is, and what to do
    rb"\x28\xb5\x2f\xfd": "compressed with zstd: use `zstdcat FILE | zerowatch explain -`",
    rb"\x04\x22\x4d\x18": "compressed with lz4: use `lz4cat FILE | zerowatch explain -`",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive: unpack it first",
    rb"%PDF-": f"a PDF: {_AS_TEXT}",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "a picture: give the text of the log",
    rb"\{\\rtf|\xd0\xcf\x11\xe0": f"a word processor's document: {_AS_TEXT}",
    rb"\s*<(?i:!doctype html|html)": f"a web page: download the raw log, or {_AS_TEXT}",
    rb":W&B": "W&B's own record of a run: give files/output.log, which is beside it",
    rb"\x80[\x02-\x05]": "a pickle, which zerowatch never opens; torchfrtrace reads Flight Recorder's dumps",
    rb"\x7fELF": "a program or a core dump: give the job's console output",
    rb"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


class NotText(UnreadableInput):
    """Skipped in a folder, and an error where the file was named."""


@dataclass
class Source:
    name: str
    file: IO[bytes]
    was_named: bool

    @property
    def rank(self) -> int | None:
        found = _RANK_IN_PATH.search("/" + "/".join(PurePath(self.name).parts[-2:]))
        return int(found[1] or found[2]) if found else None

    def blocks(self) -> Iterator[bytes]:
        blocks: Iterator[bytes] = iter(lambda: self.file.read(BLOCK), b"")
        first = next(blocks, b"")
        for start, what in _OTHER_FORMATS.items():
            if re.match(start, first, re.DOTALL):
                raise NotText(f"{self.name} is {what}")
        # PowerShell's `>` writes UTF-16. A log that was rotated by truncation begins with a run of NUL.
        encoding = json.detect_encoding(re.sub(b"^\0{4,}", b"", first))
        if not encoding.startswith("utf-8"):
            texts = codecs.iterdecode(itertools.chain([first], blocks), encoding, "replace")
            blocks = (text.encode() for text in texts)
            first = next(blocks, b"")
        first = first.removeprefix(codecs.BOM_UTF8)
        if len(first) < BLOCK // 4 and not first.strip():
            raise NotText(f"{self.name} is empty")
        sample = first[:8192].replace(b"\0", b"")  # a rotated or network-written log can have runs of NUL
        control_bytes = len(sample) - len(sample.translate(None, _CONTROL_BYTES))
        if control_bytes > len(sample) / 25 or (not sample and len(first) < BLOCK):
            raise NotText(f"{self.name} is a binary file, and no log: give the job's console output as plain text")
        yield first
        yield from blocks
