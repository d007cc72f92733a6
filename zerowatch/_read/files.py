"""Reads a recording's files, trusting nothing in them: it keeps what is whole and counts what is not."""

from __future__ import annotations

import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from zerowatch._format import layout

Folder = Path | zipfile.Path
Codes = npt.NDArray[np.uint64]
LARGEST_FILE = 64 << 20


def read_bytes(folder: Folder, name: str, most: int = LARGEST_FILE) -> bytes:
    """Empty if the file is missing or cannot be read."""
    try:
        with (folder / name).open("rb") as file:
            return file.read(most)
    except (OSError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return b""


@dataclass
class Lines:
    by_kind: dict[str, list[tuple[int, bytes]]]  # kind -> (number, JSON text)
    damaged: int
    newest: int
    size: int


def read_lines(folder: Folder, name: str) -> Lines:
    by_kind: dict[bytes, list[tuple[int, bytes]]] = defaultdict(list)
    damaged = newest = 0
    data = read_bytes(folder, name)
    for line in data.rstrip(b"\0").split(b"\n"):
        if parts := layout.split_line(line) or layout.split_line(line.lstrip(b"\0")):
            by_kind[parts[1]].append((parts[0], parts[2]))
            if parts[0] > newest:
                newest = parts[0]
        elif line:
            damaged += 1
    return Lines({kind.decode(errors="replace"): rows for kind, rows in by_kind.items()}, damaged, newest, len(data))


@dataclass
class Events:
    """The ring's events, by position in the process's stream. A code of 0 is an event that is not whole."""

    first: int
    codes: Codes
    times: Codes

    @property
    def end(self) -> int:
        return self.first + len(self.codes)

    def between(self, first: int, end: int) -> Codes:
        codes = np.zeros(end - first, np.uint64)
        low, high = max(first, self.first), min(end, self.end)
        if low < high:
            codes[low - first : high - first] = self.codes[low - self.first : high - self.first]
        return codes


def read_events(folder: Folder) -> Events:
    data = read_bytes(folder, layout.EVENTS_FILE)
    count = min(len(data) // layout.EVENT.size, layout.EVENT_SLOTS)
    numbers, times, codes, checks = np.frombuffer(data, "<u8", count * 4).reshape(-1, 4).T
    in_slot = numbers & np.uint64(layout.EVENT_SLOTS - 1) == np.arange(count, dtype=np.uint64)
    is_whole = in_slot & (numbers ^ times ^ codes == checks) & (numbers > 0) & (numbers < 1 << 48) & (codes > 0)
    end = int(numbers.max(where=is_whole, initial=0))
    first = max(0, end - layout.EVENT_SLOTS)
    is_whole &= numbers > first
    events = Events(first, np.zeros(end - first, np.uint64), np.zeros(end - first, np.uint64))
    positions = numbers[is_whole].astype(np.int64) - (first + 1)
    events.codes[positions], events.times[positions] = codes[is_whole], times[is_whole]
    return events


def kinds(codes: Codes) -> Codes:
    return codes & np.uint64(layout.KIND_MASK)


def indexes(codes: Codes) -> Codes:
    return codes >> np.uint64(layout.INDEX_SHIFT) & np.uint64(layout.INDEX_MASK)


def sizes(codes: Codes) -> Codes:
    return codes >> np.uint64(layout.SIZE_SHIFT)
