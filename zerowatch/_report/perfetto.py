"""A run in the Trace Event format, for ui.perfetto.dev. Each rank is a process."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import TextIO

from zerowatch._diagnose.actions import describe_collective
from zerowatch._diagnose.failure import headline
from zerowatch._recording import format as fmt
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process
from zerowatch._recording.run import Run

_TRACKS = ("phases", "forward", "backward", "recompute", "collectives", "notes")
_BEGINS = {**fmt.ENTRIES, fmt.PHASE: "phases"}
_ENDS = {**fmt.EXITS, fmt.PHASE_END: "phases", fmt.PHASE_RAISED: "phases"}


class _Rank:
    def __init__(self, process: Process, origin_ns: int) -> None:
        self._process, self._origin = process, origin_ns
        self._open: dict[str, list[tuple[int, int, int]]] = {
            track: [] for track in _BEGINS.values()
        }  # index, time, event

    def _event(self, track: str, name: str, time: int, **fields: object) -> Facts:
        return {
            "name": name,
            "pid": self._process.rank,
            "tid": _TRACKS.index(track),
            "ts": (time - self._origin) / 1000,
            **fields,
        }

    def _close(self, track: str, depth: int, time: int, how: str) -> Iterator[Facts]:
        """Spans on a track must nest, so closing one closes those inside it."""
        names, spans = self._process.names, self._open[track]
        while len(spans) > depth:
            index, began, position = spans.pop()
            state = how if len(spans) == depth else "unfinished"
            name = names.phase(index)["name"] if track == "phases" else str(names.module(index))
            details = {"event": position, "unfinished": state != "finished"}
            yield self._event(
                track,
                name if state == "finished" else f"{name} ({state})",
                began,
                ph="X",
                dur=max(0, time - began) / 1000,
                cat=state,
                args=details,
            )

    def _apply(self, position: int, code: int, time: int) -> Iterator[Facts]:
        kind, index, _ = fmt.split_code(code)
        if kind in _BEGINS:
            self._open[_BEGINS[kind]].append((index, time, position))
        elif kind == fmt.COLLECTIVE:
            yield self._event(
                "collectives", describe_collective(self._process, code), time, ph="i", s="t", args={"event": position}
            )
        elif kind == fmt.PASS:
            yield from self._close("forward", 0, time, "unfinished")
        elif kind in _ENDS:
            track = _ENDS[kind]
            if track == "phases" and (
                kind == fmt.PHASE_RAISED or self._process.names.phase(index)["name"] == "backward"
            ):
                for inner in ("forward", "backward", "recompute"):
                    yield from self._close(inner, 0, time, "unfinished")
            depths = [depth for depth, span in enumerate(self._open[track]) if span[0] == index]
            for depth in depths[-1:]:
                yield from self._close(track, depth, time, "raised" if kind == fmt.PHASE_RAISED else "finished")

    def events(self) -> Iterator[Facts]:
        process, ring = self._process, self._process.ring_events()
        yield {
            "ph": "M",
            "name": "process_name",
            "pid": process.rank,
            "args": {"name": f"rank {process.rank} on {process.host}"},
        }
        for number, track in enumerate(_TRACKS):
            yield {"ph": "M", "name": "thread_name", "pid": process.rank, "tid": number, "args": {"name": track}}
        times = ring.times.tolist()
        for position, (code, time) in enumerate(zip(ring.codes.tolist(), times, strict=True), ring.first):
            yield from self._apply(position, code, time) if code else ()
        for track in self._open:
            yield from self._close(track, 0, max([*times[-1:], int(process.last_seen * 1e9)]), "unfinished")
        first = next(filter(None, times), 0) if ring.first else 0
        labels: dict[str, Callable[[Facts], str]] = {
            "exception": headline,
            "stall": lambda _: "stall",
            "register": lambda _: "hooks registered",
            "trace": lambda note: f"trace {note['mode']}",
            "chapter": lambda note: f"end of step {note['step']}" if note["next_step"] != note["step"] else "",
        }
        for kind, label in labels.items():
            for note in process.notes(kind):
                if note["time"] * 1e9 >= first and (text := label(note)):
                    yield self._event("notes", text, int(note["time"] * 1e9), ph="i", s="t")


def write_trace(run: Run, file: TextIO) -> None:
    """Written as it is made: a large run's would not fit in memory."""
    file.write('{"displayTimeUnit":"ms","traceEvents":[')
    events = (event for process in run.processes for event in _Rank(process, int(run.started * 1e9)).events())
    for number, event in enumerate(events):
        file.write(f"{',' * bool(number)}\n{json.dumps(event, separators=(',', ':'))}")
    file.write("\n]}\n")
