"""Reads a recording's files, trusting nothing in them: it keeps what is whole and counts what is not."""

from __future__ import annotations

import bisect
import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import numpy.typing as npt

from zerowatch._archives import index_refusal
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout

Folder = Path | zipfile.Path
Codes = npt.NDArray[np.uint64]
LARGEST_FILE = 64 << 20
_LARGEST = {
    layout.FINGERPRINTS_FILE: LARGEST_FILE,
    layout.JOURNAL_FILE: LARGEST_FILE,
    layout.EVENTS_FILE: layout.EVENT_SLOTS * layout.EVENT.size,
}
_LARGEST_OTHER = 4 << 20
_MOST_JOURNAL_LINES = 1_500_000  # a full one has fewer
_GREATEST_JOURNAL_RATIO = 100  # a real one, whose every line has a checksum, shrinks about ten times
_DEEPEST_MEMBER = 16
_CHUNK = 8192  # events that stay in the cache while they are checked
_BLOCK_BYTES = _CHUNK * layout.EVENT.size
_COUNTING = np.arange(_CHUNK, dtype=np.uint64)


def bundle_refusal(members: Sequence[zipfile.ZipInfo]) -> str | None:
    """Why a bundle with these members is not read, if it is not. It reads on from the bundle's name.

    The rings are read one at a time, so their sum needs no limit. Every rank's journal stays in memory.
    """
    if refusal := index_refusal(members):
        return refusal
    if any(member.file_size > LARGEST_FILE for member in members):
        return f"is too large for a bundle: the limit is {LARGEST_FILE >> 20} MB for one file, unpacked"
    if any(member.filename.count("/") > _DEEPEST_MEMBER for member in members):  # zipfile lists each one's parents
        return f"has folders over {_DEEPEST_MEMBER} deep, which is the limit"
    journals = [member for member in members if member.filename.rpartition("/")[2] == layout.JOURNAL_FILE]
    packed = sum(member.compress_size for member in journals)
    if sum(member.file_size for member in journals) > max(LARGEST_FILE, _GREATEST_JOURNAL_RATIO * packed):
        return f"has journals that unpack to over {_GREATEST_JOURNAL_RATIO} times their size, which is the limit"
    return None


def read_blocks(folder: Folder, name: str, most: int | None = None) -> Iterator[bytes]:
    """As far as the file exists and can be read, and no further than a recorder writes."""
    left = most or _LARGEST.get(name, _LARGEST_OTHER)
    lines = 0
    path = folder / name
    with contextlib.suppress(OSError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        if not path.is_file():  # opening a pipe would wait for a writer
            return
        with path.open("rb") as file:
            while block := file.read(min(left, _BLOCK_BYTES)):
                left -= len(block)
                lines += block.count(b"\n") if name == layout.JOURNAL_FILE else 0
                if lines > _MOST_JOURNAL_LINES:
                    raise UnreadableInput(f"{path} has over {_MOST_JOURNAL_LINES:,} lines, so it is no journal")
                yield block


def read_bytes(folder: Folder, name: str, most: int | None = None) -> bytes:
    """Empty if the file is missing or cannot be read."""
    return b"".join(read_blocks(folder, name, most))


@dataclass
class Events:
    """The ring's events, by position in the process's stream. A code of 0 is an event that is not whole."""

    first: int
    codes: Codes
    times: Codes
    lost: int  # of all that the ring should hold, however few were asked for

    @property
    def end(self) -> int:
        return self.first + len(self.codes)

    def between(self, first: int, end: int) -> Codes:
        codes = np.zeros(end - first, np.uint64)
        low = max(first, self.first)
        high = min(end, self.end)
        if low < high:
            codes[low - first : high - first] = self.codes[low - self.first : high - self.first]
        return codes


def _whole_events(block: bytes, slot: int) -> tuple[Codes, Sequence[int]]:
    """Those of a block that begins at `slot`, and their numbers. Both are in rising order."""
    words = np.frombuffer(block, "<u8", len(block) // layout.EVENT.size * 4).reshape(-1, 4)
    numbers, times, codes, checks = words.T
    laps = numbers - _COUNTING[: len(words)]
    residues = numbers ^ times
    residues ^= codes
    residues ^= checks
    start = int(laps[0]) if len(laps) else 0
    is_in_order = start % layout.EVENT_SLOTS == slot and 0 < start < 1 << 48 and (laps == laps[0]).all()
    if is_in_order and not residues.max() and codes.min():
        return words, range(start, start + len(words))
    is_whole = (laps & np.uint64(layout.EVENT_SLOTS - 1) == slot) & (residues == 0) & (codes > 0)
    places = np.flatnonzero(is_whole & (numbers > 0) & (numbers < 1 << 48))
    words = words.take(places[np.argsort(numbers[places], kind="stable")], axis=0)
    return words, cast(Sequence[int], words[:, 0].astype(np.int64))


def read_events(folder: Folder, most: int | None = None) -> Events:
    """The `most` newest, or all. The whole ring is checked, but only they are held in memory."""
    slots = layout.EVENT_SLOTS
    most = min(most or slots, slots)
    end = 0
    seen = []
    newest: list[tuple[Codes, Sequence[int]]] = []
    for turn, block in enumerate(read_blocks(folder, layout.EVENTS_FILE)):
        words, numbers = _whole_events(block, turn * _CHUNK)
        if len(numbers):
            end = max(end, int(numbers[-1]))
            seen.append(numbers)
            newest = [pair for pair in (*newest, (words, numbers)) if pair[1][-1] > end - most]
    oldest = max(0, end - slots)
    first = max(0, end - most)
    # The slot of the oldest is the next to be written, so a kill may have torn it.
    whole = sum(len(numbers) - bisect.bisect(numbers, oldest + 1) for numbers in seen)
    codes, times = np.zeros((2, end - first), np.uint64)
    for words, numbers in newest:
        wanted = words[bisect.bisect(numbers, first) :]
        positions = wanted[:, 0].astype(np.int64) - (first + 1)
        times[positions] = wanted[:, 1]
        codes[positions] = wanted[:, 2]
    return Events(first, codes, times, lost=max(0, end - oldest - 1) - whole)


def kinds(codes: Codes) -> Codes:
    return codes & np.uint64(layout.KIND_MASK)


def indexes(codes: Codes) -> Codes:
    return codes >> np.uint64(layout.INDEX_SHIFT) & np.uint64(layout.INDEX_MASK)


def sizes(codes: Codes) -> Codes:
    return codes >> np.uint64(layout.SIZE_SHIFT)
