"""A process's whole stream of event codes, rebuilt from its chapters and their patterns, and from the ring."""

from __future__ import annotations

import base64
import bisect
import functools
import zlib
from dataclasses import dataclass, replace

import numpy as np

from zerowatch._format import layout, notes, tables
from zerowatch._read.files import Codes, Events
from zerowatch._read.records import Records

_LONGEST_PATTERN_BYTES = 1 << 20
SHORTEST_PAUSE_SECONDS = 5
_MOST_PAUSES = 8


@dataclass(frozen=True)
class Chapter:
    """A step, or a part of a long one."""

    number: int
    first: int  # the position of its first event
    end: int
    step: int
    outline: int | None
    phases: list[int]  # open at its start
    lanes: dict[str, list[int]]  # lane -> [entries before it, entries after it, running hash or 0]
    note: notes.Chapter | None = None  # None for the open one, and for a repeat whose own note is overwritten

    @classmethod
    def of(cls, note: notes.Chapter) -> Chapter:
        first, end = note.events
        return cls(note.id, first, end, note.step, note.outline, note.phases, note.lanes, note)


@functools.lru_cache(maxsize=4096)
def _unpack(text: str) -> Codes:
    return np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(text), _LONGEST_PATTERN_BYTES), "<u8")


def _repeats(model: Chapter, following: Chapter) -> list[Chapter]:
    """The journal leaves out a chapter that repeats the one before it. Put those back, if the sums agree."""
    count = following.number - model.number - 1
    length = model.end - model.first
    gains = {lane: after - before for lane, (before, after, _) in model.lanes.items()}
    agrees = following.first - model.end == count * length and all(
        following.lanes.get(lane, [0])[0] == model.lanes[lane][1] + count * gain for lane, gain in gains.items()
    )
    if not agrees:
        return []
    stride = (following.step - model.step) // (count + 1) if following.step - model.step > count else 0
    return [
        replace(
            model,
            number=model.number + turn,
            first=model.first + turn * length,
            end=model.end + turn * length,
            step=model.step + turn * min(stride, 1),
            lanes={
                lane: [model.lanes[lane][0] + turn * gain, model.lanes[lane][1] + turn * gain, 0]
                for lane, gain in gains.items()
            },
            note=None,
        )
        for turn in range(1, count + 1)
    ]


@functools.lru_cache(maxsize=4)
def _closed_chapters(records: Records) -> list[Chapter]:
    full = next((note.number for note in records.pinned(notes.ShareFull) if note.share == "history"), None)
    chapters: list[Chapter] = []
    for note in records.notes(notes.Chapter):
        chapter = Chapter.of(note)
        if chapters and chapter.number > chapters[-1].number + 1 and (full is None or note.number < full):
            chapters += _repeats(chapters[-1], chapter)
        chapters.append(chapter)
    return chapters


def _pauses(events: Events) -> tuple[list[tuple[int, float, float]], float | None]:
    """The last long gaps between events, each as (the position after it, its start, its end); and the last time."""
    seconds = events.times.view(np.int64) / 1e9
    is_known = (seconds[:-1] > 0) & (seconds[1:] > 0)
    places = np.flatnonzero(is_known & (np.diff(seconds) >= SHORTEST_PAUSE_SECONDS))[-_MOST_PAUSES:].tolist()
    pauses = [(events.first + place + 1, float(seconds[place]), float(seconds[place + 1])) for place in places]
    return pauses, float(seconds[-1]) if len(seconds) else None


def _open_chapter(last: notes.Chapter | None, first: int, end: int) -> Chapter:
    if last is None:
        return Chapter(number=0, first=first, end=end, step=0, outline=None, phases=[], lanes={})
    lanes = {lane: [after, after, 0] for lane, (_, after, _) in last.lanes.items()}
    return Chapter(last.id + 1, first, end, last.next_step, outline=None, phases=last.next_phases, lanes=lanes)


class Stream:
    def __init__(self, records: Records, events: Events) -> None:
        self._records = records
        self._closed = [Chapter.of(note) for note in records.recent(notes.Chapter)]
        first = self._closed[-1].end if self._closed else 0
        self.end = max(events.end, first)
        self.ring_first = max(0, events.end - layout.EVENT_SLOTS)
        self.pauses, self.last_time = _pauses(events)
        first = max(first, self.end - layout.EVENT_SLOTS)
        self._tail_codes = (events if first >= events.first else records.ring_events()).between(first, self.end)
        self.tail = _open_chapter(records.last(notes.Chapter), first, self.end)

    def chapters(self, since: int = 0) -> list[Chapter]:
        """Oldest first, from the one that holds position `since`, ending with the open one. There can be gaps."""
        recent = [self.tail]
        for chapter in reversed(self._closed):
            if chapter.number + 1 == recent[0].number:
                recent.insert(0, chapter)
        chapters = recent if recent[0].first <= since else [*_closed_chapters(self._records), self.tail]
        return chapters[max(0, bisect.bisect_left(chapters, since, key=lambda chapter: chapter.first) - 1) :]

    def recent_chapters(self) -> list[Chapter]:
        return [*self._closed, self.tail]

    def chapter_at(self, position: int) -> Chapter:
        return next((chapter for chapter in self.chapters(position) if position < chapter.end), self.tail)

    def codes(self, chapter: Chapter) -> Codes:
        """0 stands for an event that is lost."""
        if chapter is self.tail:
            return self._tail_codes
        outline = None if chapter.outline is None else self._records.table(tables.Outline).get(chapter.outline)
        pieces = outline.pieces if outline else []
        patterns = self._records.table(tables.Pattern)
        if pieces and all(pattern in patterns for pattern in pieces[::2]):
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            codes = np.concatenate([np.tile(_unpack(patterns[pattern].codes), repeats) for pattern, repeats in pairs])
            if len(codes) == chapter.end - chapter.first:
                return codes
        if chapter.end <= self.ring_first:
            return np.zeros(chapter.end - chapter.first, np.uint64)
        return self._records.ring_events().between(chapter.first, chapter.end)
