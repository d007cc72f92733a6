"""Reads a file of lines, keeping those that are whole. A full ring has 16,000, so it works on all of them at once."""

from __future__ import annotations

import functools
import itertools
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from zerowatch._format import layout
from zerowatch._read.files import Folder, read_blocks

Texts = list[tuple[int, bytes]]  # each line's number and JSON
_Places = npt.NDArray[np.int64]

_BODY = 9  # where it begins in a line, after the CRC and a space
_BLOCK = 64
_MOST_DIGITS = 18
_LONGEST_KIND = 64
_MOST_KINDS = 256
_HEX = bytes(b"0123456789abcdef".find(character) % 256 for character in range(256))  # 255 for what is no digit
# After a body and its own CRC, these bytes take a running CRC-32 back to its starting value.
_RESET = bytes.fromhex("202054aff172")


@dataclass
class Lines:
    data: bytearray
    size: int  # of the file
    rows: dict[str, _Places]  # kind -> for each line its number, and where its JSON begins and ends. Sorted
    damaged: int

    def texts(self, kind: str, most: int = 0) -> Texts:
        """Oldest first; the `most` newest if that is given."""
        rows = self.rows[kind][-most:].tolist() if kind in self.rows else []
        return [(number, bytes(self.data[start:end])) for number, start, end in rows]

    def count(self, kind: str) -> int:
        return len(self.rows.get(kind, ()))

    @property
    def total(self) -> int:
        return sum(map(len, self.rows.values()))

    @property
    def oldest(self) -> int:
        return min((int(rows[0, 0]) for rows in self.rows.values()), default=1)

    @functools.cached_property
    def newest(self) -> int:
        return max((int(rows[-1, 0]) for rows in self.rows.values()), default=0)


def _windows(buffer: bytearray, width: int) -> npt.NDArray[Any]:
    """Item n is the `width` bytes from place n."""
    return np.ndarray((len(buffer) - width + 1,), f"S{width}", buffer, strides=(1,))


def _doubtful(buffer: bytearray, starts: _Places, ends: _Places) -> list[int]:
    """The lines of each block that holds a damaged one.

    With each body followed by its stated CRC and `_RESET`, the CRC of any number of whole lines is 0. Those ten bytes
    fit between two bodies, and are put there for the while.
    """
    digits = np.frombuffer(_windows(buffer, 8)[starts].tobytes().translate(_HEX), np.uint8)
    stated = (digits[::2] << 4 | digits[1::2]).view(">u4")
    between = _windows(buffer, _BODY + 1)[ends]
    _windows(buffer, 4)[ends] = stated.astype("<u4").view("S4")
    _windows(buffer, len(_RESET))[ends + 4] = _RESET
    view = memoryview(buffer)
    count = len(starts)
    doubtful: list[int] = []
    bounds = [*(starts[::_BLOCK] + _BODY).tolist(), *(ends[-1:] + 1 + _BODY).tolist()]
    for block, (start, end) in enumerate(itertools.pairwise(bounds)):
        if zlib.crc32(view[start:end]):
            doubtful += range(block * _BLOCK, min((block + 1) * _BLOCK, count))
    _windows(buffer, _BODY + 1)[ends] = between
    is_malformed = (ends - starts <= _BODY) | (digits.view(np.uint64) & np.uint64(0xF0F0_F0F0_F0F0_F0F0) > 0)
    return sorted({*doubtful, *np.flatnonzero(is_malformed).tolist()})


def _read(folder: Folder, name: str) -> tuple[bytearray, _Places]:
    """The file, and where each line ends. The zeros of a ring that is not yet full belong to no line."""
    buffer = bytearray()
    ends = []
    filled = 0
    for block in read_blocks(folder, name):
        characters = np.frombuffer(block, np.uint8)
        ends.append(np.flatnonzero(characters == ord("\n")) + len(buffer))
        if characters.max():
            filled = len(buffer) + len(block.rstrip(b"\0"))
        buffer += block
    return buffer, np.concatenate([*ends, [filled]])


def _whole_lines(buffer: bytearray, ends: _Places) -> tuple[_Places, _Places, int]:
    """Where each body begins and ends, and how many lines are damaged."""
    starts = np.append(0, ends[:-1] + 1)
    starts, ends = starts[ends > starts], ends[ends > starts]
    is_whole = np.ones(len(starts), bool)
    for place in _doubtful(buffer, starts, ends):
        line = bytes(buffer[starts[place] : ends[place]]).lstrip(b"\0")
        starts[place] = ends[place] - len(line)
        is_whole[place] = layout.split_line(line) is not None
    return starts[is_whole] + _BODY, ends[is_whole], int((~is_whole).sum())


def _numbers(buffer: bytearray, places: _Places) -> _Places:
    """Reads the number at each place, and moves the place past it and its space."""
    characters = np.frombuffer(buffer, np.uint8)
    numbers = np.zeros(len(places), np.int64)
    for _ in range(_MOST_DIGITS):
        digits = characters.take(places) - np.uint8(ord("0"))
        is_digit = digits < 10
        if not is_digit.any():
            break
        numbers = np.where(is_digit, numbers * 10 + digits, numbers)
        places += is_digit
    places += 1
    return numbers


def read_lines(folder: Folder, name: str) -> Lines:
    buffer, ends = _read(folder, name)
    size = len(buffer)
    # A host that crashes can leave zeros in the place of whole lines. A ring has them by design.
    has_hole = name == layout.JOURNAL_FILE and b"\0" in buffer
    buffer += bytes(2 * _LONGEST_KIND)
    places, ends, damaged = _whole_lines(buffer, ends)
    left = np.stack([_numbers(buffer, places), places, ends], axis=1)
    rows: dict[str, _Places] = {}
    while len(left) and len(rows) < _MOST_KINDS:
        _, start, end = left[len(left) // 2].tolist()  # most likely of the commonest kind
        kind = bytes(buffer[start : min(end, start + _LONGEST_KIND)]).partition(b" ")[0]
        is_kind = _windows(buffer, len(kind) + 1)[left[:, 1]] == kind + b" "
        if not is_kind[len(left) // 2]:
            break
        found = left.compress(is_kind, axis=0)
        left = left.compress(~is_kind, axis=0)
        found[:, 1] += len(kind) + 1
        rows[kind.decode(errors="replace")] = found.take(np.argsort(found[:, 0], kind="stable"), axis=0)
    return Lines(buffer, size, rows, max(damaged + len(left), has_hole))
