"""A rank's events and collectives as tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from zerowatch._diagnose.findings.wording import line_of
from zerowatch._format import layout, tables
from zerowatch._read.files import indexes, kinds, sizes
from zerowatch._read.names import expand
from zerowatch._read.process import Process
from zerowatch._read.stream import Chapter

Numbers = npt.NDArray[np.int64]
KIND_NAMES = {
    layout.FORWARD: "forward",
    layout.FORWARD_END: "forward_end",
    layout.BACKWARD: "backward",
    layout.BACKWARD_END: "backward_end",
    layout.RECOMPUTE: "recompute",
    layout.RECOMPUTE_END: "recompute_end",
    layout.COLLECTIVE: "collective",
    layout.PHASE: "phase",
    layout.PHASE_END: "phase_end",
    layout.PHASE_RAISED: "phase_raised",
    layout.PASS: "pass",
    layout.RELEASE_ALL: "release_all",
}


def _looked_up(numbers: Numbers, describe: Callable[[int], Any]) -> npt.NDArray[np.object_]:
    """Each distinct number is described once. 0 stands for none."""
    distinct, places = np.unique(numbers, return_inverse=True)
    values = np.empty(len(distinct), object)
    for place, number in enumerate(distinct.tolist()):
        values[place] = describe(number) if number else None
    return values[places]


class Excerpt:
    """Some chapters of a rank, decoded column by column."""

    def __init__(self, process: Process, chapters: list[Chapter]) -> None:
        self.process = process
        self.chapters = chapters
        parts = [process.stream.codes(chapter) for chapter in chapters]
        self.codes = np.concatenate([np.zeros(0, np.uint64), *parts])
        self.kinds, self.indexes = kinds(self.codes).astype(np.int64), indexes(self.codes).astype(np.int64)
        self.positions = np.concatenate([np.zeros(0, np.int64), *(np.arange(c.first, c.end) for c in chapters)])
        self.steps = np.repeat(
            np.array([chapter.step for chapter in chapters], np.int64), [len(part) for part in parts]
        )

    def _where(self, *wanted: int) -> Numbers:
        return np.where(np.isin(self.kinds, wanted), self.indexes, 0)

    def _times(self) -> pd.DatetimeIndex:
        ring = self.process.ring_events()
        offsets = self.positions - ring.first
        is_kept = (offsets >= 0) & (offsets < len(ring.times))
        times = np.zeros(len(offsets), np.int64)
        times[is_kept] = ring.times[offsets[is_kept]]
        return pd.to_datetime(np.where(times > 0, times, np.iinfo(np.int64).min), unit="ns", utc=True)

    def _innermost_phases(self) -> Numbers:
        open_phases = list(self.chapters[0].phases) if self.chapters else []
        changes = np.flatnonzero(np.isin(self.kinds, (layout.PHASE, layout.PHASE_END, layout.PHASE_RAISED)))
        innermost = [open_phases[-1] if open_phases else 0]
        for kind, phase in zip(self.kinds[changes].tolist(), self.indexes[changes].tolist(), strict=True):
            if kind == layout.PHASE:
                open_phases.append(phase)
            elif phase in open_phases:
                open_phases.remove(phase)
            innermost.append(open_phases[-1] if open_phases else 0)
        current = np.repeat(innermost, np.diff([0, *changes, len(self.kinds)]))
        current[changes] = self.indexes[changes]
        return current

    def _common(self) -> dict[str, Any]:
        return {"rank": self.process.rank, "event": self.positions, "time": self._times(), "step": self.steps}

    def _of_calls(self, value: Callable[[tables.Call], Any]) -> npt.NDArray[np.object_]:
        """None for an event that is no collective, or whose call is not recorded."""
        calls = self.process.table(tables.Call)
        return _looked_up(self._where(layout.COLLECTIVE), lambda n: value(calls[n]) if n in calls else None)

    def _lines(self, phases: Numbers) -> npt.NDArray[np.object_]:
        names = self.process.names
        sites = self._where(layout.PASS)
        for fallback in (self._of_calls(lambda call: call.site), _looked_up(phases, lambda n: names.phase(n).site)):
            sites = np.where(sites, sites, [site or 0 for site in fallback])
        return _looked_up(sites.astype(np.int64), lambda number: line_of(names.site(number)))

    def events(self) -> pd.DataFrame:
        names = self.process.names
        phases = self._innermost_phases()
        modules = self._where(*range(layout.FORWARD, layout.RECOMPUTE_END + 1))
        table = {
            **self._common(),
            "kind": _looked_up(self.kinds, KIND_NAMES.get),
            "phase": _looked_up(phases, lambda number: names.phase(number).name),
            "model": _looked_up(modules, lambda index: names.model(names.module(index).model)),
            "module": _looked_up(modules, lambda index: names.module(index).name),
            "operation": self._of_calls(lambda call: call.operation),
            "line": self._lines(phases),
        }
        return pd.DataFrame(table)[self.codes > 0]

    def collectives(self) -> pd.DataFrame:
        names = self.process.names
        calls = self._where(layout.COLLECTIVE)
        phases = self._innermost_phases()

        def carried(call: tables.Call) -> tuple[str, ...]:
            return tuple(map(names.parameter_name, expand(call.parameters)))

        lanes = self._of_calls(lambda call: call.lane or None)
        sequences = np.full(len(calls), -1)
        offset = 0
        for chapter in self.chapters:
            own = slice(offset, offset := offset + chapter.end - chapter.first)
            for lane in set(lanes[own]) - {None}:
                in_lane = lanes[own] == lane
                sequences[own][in_lane] = chapter.lanes.get(lane, [0])[0] + np.arange(in_lane.sum())
        table = {
            **self._common(),
            "group": lanes,
            "sequence": pd.Series(sequences, dtype="Int64").mask(sequences < 0),
            "operation": self._of_calls(lambda call: call.operation),
            "elements": sizes(self.codes).astype(np.int64),
            "dtype": self._of_calls(lambda call: call.dtype),
            "parameters": self._of_calls(carried),
            "phase": _looked_up(phases, lambda number: names.phase(number).name),
            "line": self._lines(phases),
        }
        return pd.DataFrame(table)[calls > 0]


def recent_excerpt(process: Process) -> Excerpt:
    """The chapters that the event ring still holds whole."""
    first = process.stream.ring_first
    return Excerpt(process, [chapter for chapter in process.stream.chapters(first) if chapter.first >= first])


def step_excerpt(process: Process, step: int) -> Excerpt:
    return Excerpt(process, [chapter for chapter in process.stream.chapters() if chapter.step == step])
