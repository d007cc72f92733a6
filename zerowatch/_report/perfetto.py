"""A run in the Trace Event format, for ui.perfetto.dev. Each rank is a process."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TextIO

import numpy as np

from zerowatch._diagnose.actions import describe_collective
from zerowatch._diagnose.failure import headline
from zerowatch._diagnose.spans import Span, spans_of
from zerowatch._recording import format as fmt
from zerowatch._recording.files import kinds
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process
from zerowatch._recording.run import Run

_TRACKS = ("phase", "forward", "backward", "recompute", "collectives", "notes")
_LABELS: dict[str, Callable[[Facts], str]] = {
    "exception": headline,
    "stall": lambda _: "stall",
    "register": lambda _: "hooks registered",
    "trace": lambda note: f"trace {note['mode']}",
    "chapter": lambda note: f"end of step {note['step']}" if note["next_step"] != note["step"] else "",
}


def _last_event(span: Span) -> int:
    """Its exit, or else the event that cut it off: a wait inside it lasts until then."""
    return span.end - span.has_exit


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
    def __init__(self, process: Process, origin_ns: int) -> None:
        self._process, self._origin = process, origin_ns
        self._ring = process.ring_events()
        # A damaged event has no time of its own, and the clock can be set back.
        self._times: list[int] = np.maximum.accumulate(self._ring.times).tolist()

    def _event(self, track: str, name: str, time: int, **fields: object) -> Facts:
        place = {"pid": self._process.rank, "tid": _TRACKS.index(track), "ts": (time - self._origin) / 1000}
        return {"name": name, **place, **fields}

    def _time(self, position: int) -> int:
        return self._times[min(position, self._ring.end - 1) - self._ring.first]

    def _spans(self) -> Iterator[Facts]:
        process, ring = self._process, self._ring
        spans = spans_of(process, process.stream.chapters(ring.first)) if self._times else []
        for span in _nested(span for span in spans if span.start >= ring.first and self._time(span.start)):
            began, ended = self._time(span.start), self._time(_last_event(span))
            if not span.has_exit and span.end >= ring.end:
                ended = max(ended, int(process.last_seen * 1e9))
            state = "raised" if span.has_raised else "finished" if span.has_exit else "unfinished"
            names = process.names
            name = names.phase(span.index)["name"] if span.kind == "phase" else str(names.module(span.index))
            details = {"event": span.start, "unfinished": state != "finished"}
            label = name if state == "finished" else f"{name} ({state})"
            yield self._event(span.kind, label, began, ph="X", dur=(ended - began) / 1000, cat=state, args=details)

    def _instants(self) -> Iterator[Facts]:
        process, ring = self._process, self._ring
        for offset in np.flatnonzero(kinds(ring.codes) == fmt.COLLECTIVE).tolist():
            name, details = describe_collective(process, int(ring.codes[offset])), {"event": ring.first + offset}
            yield self._event("collectives", name, self._times[offset], ph="i", s="t", args=details)
        first = next(filter(None, self._times), 0) if ring.first else 0
        for kind, label in _LABELS.items():
            for note in process.notes(kind):
                if note["time"] * 1e9 >= first and (text := label(note)):
                    yield self._event("notes", text, int(note["time"] * 1e9), ph="i", s="t")

    def events(self) -> Iterator[Facts]:
        rank, title = self._process.rank, f"rank {self._process.rank} on {self._process.host}"
        yield {"ph": "M", "name": "process_name", "pid": rank, "args": {"name": title}}
        for number, track in enumerate(_TRACKS):
            yield {"ph": "M", "name": "thread_name", "pid": rank, "tid": number, "args": {"name": track}}
        yield from self._spans()
        yield from self._instants()


def write_trace(run: Run, file: TextIO) -> None:
    """Written as it is made: a large run's would not fit in memory."""
    file.write('{"displayTimeUnit":"ms","traceEvents":[')
    events = (event for process in run.processes for event in _Rank(process, int(run.started * 1e9)).events())
    for number, event in enumerate(events):
        file.write(f"{',' * bool(number)}\n{json.dumps(event, separators=(',', ':'))}")
    file.write("\n]}\n")
