"""Keeps the whole run's event codes in little space, after the ring has overwritten them.

The stream of codes is cut into pieces at pass and phase boundaries. Each distinct piece is stored once, as a
*pattern*. A *chapter* (a step, or part of a long one) is an *outline* of patterns, also stored once. A chapter that
repeats the one before it costs nothing in the journal. Each chapter carries a running hash of every lane (a process
group's collectives), which lets a reader skip all that the ranks agree on.
"""

from __future__ import annotations

import base64
import mmap
import struct
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from zerowatch._format import tables
from zerowatch._format.layout import INDEX_MASK, INDEX_SHIFT, KIND_MASK, SIZE_SHIFT
from zerowatch._format.notes import Share
from zerowatch._record.core.twin import Ring

LONGEST_PIECE = 16384
_LONGEST_OUTLINE = 256
_MOST_REMEMBERED = 16384
_PIN_EVERY = 1024
_PRIME = (1 << 61) - 1
_BASE = 1_000_003_000_039

_Effect = tuple[str, int, int, int]  # what a piece adds to a lane: (lane, entries, _BASE ** entries, hash)
_IDENTITY_MASK = KIND_MASK | INDEX_MASK << INDEX_SHIFT


class ClosedChapter(NamedTuple):
    number: int
    first: int
    end: int
    step: int
    outline: int | None
    lanes: dict[str, list[int]]


class History:
    def __init__(
        self, define: Callable[[Share, tables.Row], bool], write_chapter: Callable[[ClosedChapter, bool], None]
    ) -> None:
        self._ring: Ring | None = None
        self._codes: Sequence[int] = ()  # in the ring, by slot
        self.lane_of: dict[int, tuple[str, int]] = {}  # an event code without its size -> (lane, key)
        self.events_cut = 0
        self._define = define
        self._write_chapter = write_chapter
        self._patterns: dict[int, tuple[int, list[_Effect]]] = {}
        self._outlines: dict[int, int] = {}
        self._outline: list[int] = []  # pattern, repeats, pattern, repeats...; a lost piece is minus its length
        self._lanes: dict[str, list[int]] = {}  # lane -> [entries at the chapter's start, entries, hash]
        self._chapter = 0
        self._first_event = 0
        self._previous: tuple[object, ...] = ()
        self._previous_step = 0
        self._cutting = threading.Lock()

    def follow(self, ring: Ring, memory: mmap.mmap) -> None:
        self._ring = ring
        self._codes = memoryview(memory).cast("Q")[2::4]

    def codes(self, first: int, end: int) -> list[int]:
        """Of events that are still in the ring."""
        return [self._codes[number % len(self._codes)] for number in range(first + 1, end + 1)]

    def lane_counts(self) -> dict[str, int]:
        """Up to the last cut."""
        return {name: lane[1] for name, lane in list(self._lanes.items())}

    def cut(self, step: int, end_of_step: bool = False) -> None:
        """End the current piece, and the chapter too if the step ends or the chapter is long."""
        if not self._cutting.acquire(blocking=False):  # another thread is at it; a longer piece is just as good
            return
        try:
            if self._ring and self._ring.count > self.events_cut:
                self._take_piece(*self._ring.take())
            is_long = len(self._outline) >= _LONGEST_OUTLINE or self.events_cut - self._first_event >= LONGEST_PIECE
            if end_of_step or is_long:
                self._close_chapter(step)
        finally:
            self._cutting.release()

    def _take_piece(self, first: int, end: int, key: int) -> None:
        self.events_cut = end
        pattern, effects = self._patterns.get(key) or self._learn(key, self.codes(first, end))
        for name, entries, shift, digest in effects:
            lane = self._lanes.setdefault(name, [0, 0, 0])
            lane[1] += entries
            lane[2] = (lane[2] * shift + digest) % _PRIME
        if self._outline and self._outline[-2] == pattern:
            self._outline[-1] += 1
        else:
            self._outline += (pattern, 1)

    def _learn(self, key: int, piece: list[int]) -> tuple[int, list[_Effect]]:
        totals: dict[str, tuple[int, int]] = {}
        for code in piece:
            if entry := self.lane_of.get(code & _IDENTITY_MASK):
                entries, digest = totals.get(entry[0], (0, 0))
                totals[entry[0]] = entries + 1, (digest * _BASE + entry[1] + (code >> SIZE_SHIFT << 32)) % _PRIME
        effects = [(name, entries, pow(_BASE, entries, _PRIME), digest) for name, (entries, digest) in totals.items()]
        pattern = -len(piece)
        if len(self._patterns) < _MOST_REMEMBERED:
            packed = base64.b64encode(zlib.compress(struct.pack(f"<{len(piece)}Q", *piece), 1)).decode()
            if self._define("patterns", tables.Pattern(id=len(self._patterns), codes=packed)):
                pattern = len(self._patterns)
            self._patterns[key] = pattern, effects
        return pattern, effects

    def _close_chapter(self, step: int) -> None:
        key = hash(tuple(self._outline))
        outline = self._outlines.get(key)
        if outline is None and len(self._outlines) < _MOST_REMEMBERED:
            outline = self._outlines[key] = len(self._outlines)
            self._define("patterns", tables.Outline(id=outline, pieces=self._outline))
        chapter = ClosedChapter(self._chapter, self._first_event, self.events_cut, step, outline, self._lanes)
        shape = (key, step - self._previous_step)
        self._write_chapter(chapter, shape != self._previous or self._chapter % _PIN_EVERY == 0)
        for lane in self._lanes.values():
            lane[0] = lane[1]
        self._previous = shape
        self._previous_step = step
        self._chapter += 1
        self._first_event = self.events_cut
        self._outline = []
