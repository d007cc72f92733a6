"""A run in the Trace Event format, for ui.perfetto.dev. Each rank is a process."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from zerowatch._diagnose.model.endings.failure import headline
from zerowatch._diagnose.model.replay.actions import describe_collective
from zerowatch._diagnose.model.replay.spans import Span, spans_of
from zerowatch._format import layout, notes
from zerowatch._read.files import kinds
from zerowatch._read.process import Process
from zerowatch._read.stream import Chapter

_TRACKS = ("phase", "forward", "backward", "recompute", "collectives", "notes")
_Event = dict[str, object]
Steps = range | None  # None for all
_OPENING = '{"displayTimeUnit":"ms","traceEvents":['
_FIRST_EVENT = r'\n\{"ph":"M","name":"process_name","pid":\d+,"args":\{"name":"rank \d+ on '
LARGEST_TRACE = 1 << 30  # the page has 2 GB in most browsers, and needs more for a trace than the file takes
_BYTES_PER_EVENT = 85  # of the ring: a span is made of two


def _chapters(process: Process, steps: Steps) -> list[Chapter]:
    """Those that the ring still has times for."""
    stream = process.stream
    timed = (chapter for chapter in stream.chapters(stream.ring_first) if chapter.end > stream.ring_first)
    return [chapter for chapter in timed if steps is None or chapter.step in steps]


def estimated_bytes(process: Process, steps: Steps) -> int:
    first = process.stream.ring_first
    return _BYTES_PER_EVENT * sum(chapter.end - max(first, chapter.first) for chapter in _chapters(process, steps))


def _labelled_notes(process: Process) -> Iterator[tuple[notes.Note, str]]:
    for error in process.notes(notes.Error):
        yield error, headline(error)
    for stall in process.notes(notes.Stall):
        yield stall, "stall"
    for register in process.notes(notes.Register):
        yield register, "hooks registered"
    for trace in process.notes(notes.Trace):
        yield trace, f"trace {trace.mode}"
    for chapter in process.notes(notes.Chapter):
        if chapter.next_step != chapter.step:
            yield chapter, f"end of step {chapter.step}"


def _last_event(span: Span) -> int:
    """Its exit, or else the event that cut it off: a wait inside it lasts until then."""
    return span.end - 1 if span.has_exit else span.end


def _nested(spans: Iterable[Span]) -> Iterator[Span]:
    """Perfetto wants the spans of a track to nest, so one that outlasts the span around it is cut off there."""
    around: dict[str, list[int]] = defaultdict(list)
    for span in spans:
        lasts = around[span.kind]
        while lasts and lasts[-1] <= span.start:
            lasts.pop()
        inner = replace(span, end=lasts[-1], has_exit=False) if lasts and _last_event(span) > lasts[-1] else span
        lasts.append(_last_event(inner))
        yield inner


class _Rank:
    def __init__(self, process: Process, origin_ns: int, steps: Steps) -> None:
        self._process = process
        self._origin = origin_ns
        self._steps = steps
        self._chapters = _chapters(process, steps)
        self._pid = process.rank + 1  # Perfetto takes id 0 for the idle task, and thread ids for unique in the trace
        self._ring = process.ring_events()
        # A damaged event has no time of its own, and the clock can be set back.
        self._times: list[int] = np.maximum.accumulate(self._ring.times).tolist()

    def _tid(self, track: str) -> int:
        return 1_000_000 + 10 * self._pid + _TRACKS.index(track)

    def _event(self, track: str, name: str, time: int, **fields: object) -> _Event:
        place = {"pid": self._pid, "tid": self._tid(track), "ts": (time - self._origin) / 1000}
        return {"name": name, **place, **fields}

    def _time(self, position: int) -> int:
        return self._times[min(position, self._ring.end - 1) - self._ring.first]

    def _spans(self) -> Iterator[_Event]:
        process = self._process
        ring = self._ring
        spans = spans_of(process, self._chapters) if self._times and self._chapters else []
        for span in _nested(span for span in spans if span.start >= ring.first and self._time(span.start)):
            began = self._time(span.start)
            ended = self._time(_last_event(span))
            if not span.has_exit and span.end >= ring.end:
                ended = max(ended, int(process.last_seen * 1e9))
            is_cut_by_range = not span.has_exit and self._chapters[-1].end <= span.end < process.stream.end
            state = "finished" if span.has_exit or (is_cut_by_range and span.kind == "phase") else "unfinished"
            if span.has_raised:
                state = "raised"
            names = process.names
            name = names.phase(span.index).name if span.kind == "phase" else str(names.module(span.index))
            details = {"event": span.start, "unfinished": state != "finished"}
            label = name if state == "finished" else f"{name} ({state})"
            yield self._event(span.kind, label, began, ph="X", dur=(ended - began) / 1000, cat=state, args=details)

    def _instants(self) -> Iterator[_Event]:
        process = self._process
        ring = self._ring
        offsets = np.flatnonzero(kinds(ring.codes) == layout.COLLECTIVE)
        low, high = (self._chapters[0].first, self._chapters[-1].end) if self._chapters else (0, 0)
        for offset in offsets[(offsets >= low - ring.first) & (offsets < high - ring.first)].tolist():
            name = describe_collective(process, int(ring.codes[offset]))
            details = {"event": ring.first + offset}
            yield self._event("collectives", name, self._times[offset], ph="i", s="t", args=details)
        first = next(filter(None, self._times), 0) if ring.first else 0
        for note, label in _labelled_notes(process):
            if note.time * 1e9 >= first and (self._steps is None or note.step in self._steps):
                yield self._event("notes", label, int(note.time * 1e9), ph="i", s="t")

    def events(self) -> Iterator[_Event]:
        title = f"rank {self._process.rank} on {self._process.host}"
        yield {"ph": "M", "name": "process_name", "pid": self._pid, "args": {"name": title}}
        for track in _TRACKS:
            yield {"ph": "M", "name": "thread_name", "pid": self._pid, "tid": self._tid(track), "args": {"name": track}}
        yield from self._spans()
        yield from self._instants()


def is_own_trace(path: Path) -> bool:
    """torch's profiler writes a `trace.json` too."""
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(re.match(re.escape(_OPENING) + _FIRST_EVENT, file.read(1024)))


def write_trace(processes: Iterable[Process], started: float, steps: Steps, file: TextIO) -> None:
    """Written as it is made: a large run's would not fit in memory."""
    file.write(_OPENING)
    events = (event for process in processes for event in _Rank(process, int(started * 1e9), steps).events())
    separator = "\n"
    for event in events:
        file.write(separator + json.dumps(event, separators=(",", ":")))
        separator = ",\n"
    file.write("\n]}\n")
