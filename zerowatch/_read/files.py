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

from zerowatch._format import layout

Folder = Path | zipfile.Path
Codes = npt.NDArray[np.uint64]
LARGEST_FILE = 64 << 20
_CHUNK = 8192  # events that stay in the cache while they are checked
_BLOCK_BYTES = _CHUNK * layout.EVENT.size
_COUNTING = np.arange(_CHUNK, dtype=np.uint64)


def read_blocks(folder: Folder, name: str, most: int = LARGEST_FILE) -> Iterator[bytes]:
    """As far as the file exists and can be read."""
    unreadable = (OSError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
    with contextlib.suppress(*unreadable), (folder / name).open("rb") as file:
        while block := file.read(min(most, _BLOCK_BYTES)):
            most -= len(block)
            yield block


def read_bytes(folder: Folder, name: str, most: int = LARGEST_FILE) -> bytes:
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
        low, high = max(first, self.first), min(end, self.end)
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
    most, end, seen = min(most or slots, slots), 0, []
    newest: list[tuple[Codes, Sequence[int]]] = []
    for turn, block in enumerate(read_blocks(folder, layout.EVENTS_FILE, slots * layout.EVENT.size)):
        words, numbers = _whole_events(block, turn * _CHUNK)
        if len(numbers):
            end = max(end, int(numbers[-1]))
            seen.append(numbers)
            newest = [pair for pair in (*newest, (words, numbers)) if pair[1][-1] > end - most]
    oldest, first = max(0, end - slots), max(0, end - most)
    # The slot of the oldest is the next to be written, so a kill may have torn it.
    whole = sum(len(numbers) - bisect.bisect(numbers, oldest + 1) for numbers in seen)
    codes, times = np.zeros((2, end - first), np.uint64)
    for words, numbers in newest:
        wanted = words[bisect.bisect(numbers, first) :]
        positions = wanted[:, 0].astype(np.int64) - (first + 1)
        times[positions], codes[positions] = wanted[:, 1], wanted[:, 2]
    return Events(first, codes, times, lost=max(0, end - oldest - 1) - whole)


def kinds(codes: Codes) -> Codes:
    return codes & np.uint64(layout.KIND_MASK)


def indexes(codes: Codes) -> Codes:
    return codes >> np.uint64(layout.INDEX_SHIFT) & np.uint64(layout.INDEX_MASK)


def sizes(codes: Codes) -> Codes:
    return codes >> np.uint64(layout.SIZE_SHIFT)
