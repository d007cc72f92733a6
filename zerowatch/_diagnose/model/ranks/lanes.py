"""One rank's entries in one lane (a process group's collectives), in a form that can be compared across ranks."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from zerowatch._format import layout, tables
from zerowatch._read.files import Codes, indexes, kinds, sizes
from zerowatch._read.process import Process
from zerowatch._read.stream import Chapter

_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Entry:
    process: Process
    lane: str
    count: int  # entries before it in its lane
    key: int
    position: int
    step: int
    code: int


def _key_table(process: Process, lane: str, is_coarse: bool) -> Codes:
    """Event index -> key, or 0 for what is not in the lane."""
    keys = {}
    if lane == layout.GRADIENT_LANE:
        for model in process.names.model_tables:
            for entry in model.state:
                if entry.kind == "parameter" and entry.trainable:
                    keys[model.first + entry.position] = layout.stable_key(model.modules[entry.position].name)
    else:
        for number, call in process.table(tables.Call).items():
            if call.lane == lane:
                keys[number] = layout.stable_key(call.operation, call.dtype) if is_coarse else call.key
    table = np.zeros(max(keys, default=0) + 2, np.uint64)
    table[list(keys)] = list(keys.values())
    return table


class Lane:
    def __init__(self, process: Process, name: str, is_coarse: bool = False) -> None:
        """One that `is_coarse` does not tell collectives apart by the weights that they carry."""
        self.process = process
        self.name = name
        self._table = _key_table(process, name, is_coarse)
        self._by_outline: dict[int | None, Codes] = {}
        tail = process.stream.tail
        self.length = self._start(tail) + len(self._select(tail)[0])

    def _start(self, chapter: Chapter) -> int:
        return chapter.lanes.get(self.name, [0])[0]

    def _match(self, codes: Codes) -> tuple[Codes, npt.NDArray[np.intp]]:
        kind = layout.BACKWARD if self.name == layout.GRADIENT_LANE else layout.COLLECTIVE
        keys = self._table[np.minimum(indexes(codes), len(self._table) - 1).astype(np.intp)]
        return keys, np.flatnonzero((kinds(codes) == kind) & (keys > 0))

    def _select(self, chapter: Chapter) -> tuple[Codes, npt.NDArray[np.intp]]:
        """The keys of the chapter's entries, and their offsets in it. Empty if its events are lost."""
        codes = self.process.stream.codes(chapter)
        is_tail = chapter is self.process.stream.tail
        if not codes.all():
            codes = codes[: int(np.argmin(codes)) if is_tail else 0]
        keys, offsets = self._match(codes)
        if not is_tail and len(offsets) != chapter.lanes.get(self.name, [0, 0])[1] - self._start(chapter):
            offsets = offsets[:0]
        return (keys[offsets] * _MIX + sizes(codes[offsets])) * np.uint64(2) + np.uint64(1), offsets

    def _chapters(self, count: int) -> list[Chapter]:
        stream = self.process.stream
        recent = stream.recent_chapters()
        chapters = stream.chapters(recent[0].first if self._start(recent[0]) <= count else 0)
        return chapters[max(0, bisect.bisect_right(chapters, count, key=self._start) - 1) :]

    def checkpoints(self, everywhere: bool) -> dict[int, int]:
        """Entries so far -> their running hash, at the ends of the last few chapters or of all."""
        chapters = self.process.stream.chapters() if everywhere else self.process.stream.recent_chapters()
        marks = (chapter.lanes.get(self.name) for chapter in chapters)
        return {0: 0} | {mark[1]: mark[2] for mark in marks if mark and mark[2]}

    def keys(self, first: int, end: int) -> Codes:
        """0 stands for an entry that is lost."""
        keys = np.zeros(end - first, np.uint64)
        for chapter in self._chapters(first):
            start = self._start(chapter)
            if start >= end:
                break
            known = self._by_outline.get(chapter.outline)
            if known is None:
                known = self._select(chapter)[0]
                if chapter.outline is not None and len(known):
                    self._by_outline[chapter.outline] = known
            part = known[max(0, first - start) : end - start]
            keys[max(0, start - first) :][: len(part)] = part
        return keys

    def entry(self, count: int) -> Entry | None:
        chapter = self._chapters(count)[0]
        keys, offsets = self._select(chapter)
        place = count - self._start(chapter)
        if not 0 <= place < len(keys):
            return None
        code = int(self.process.stream.codes(chapter)[offsets[place]])
        return Entry(
            self.process, self.name, count, int(keys[place]), chapter.first + int(offsets[place]), chapter.step, code
        )

    def recent_times(self, end: int, most: int) -> tuple[npt.NDArray[np.float64], npt.NDArray[np.int64]]:
        """When the last entries before number `end` were issued, in seconds, and their positions."""
        events = self.process.ring_events()
        codes = events.codes[: max(0, self.process.stream.end - events.first)]
        offsets = self._match(codes)[1]
        offsets = offsets[: max(0, len(offsets) - (self.length - end))][-most:]
        return events.times[offsets] / 1e9, offsets + events.first
