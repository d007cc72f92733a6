"""The ranks' steps side by side, each split into its parts."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from zerowatch._format import notes
from zerowatch._format.series import WAITS, WORK
from zerowatch._known.thresholds import WARM_UP_STEPS
from zerowatch._read.process import Process
from zerowatch._read.run import Run
from zerowatch._read.series import Column, Rows

PARTS = (
    *("data", "forward", "backward", "weights", "reducing", "optimizer"),
    *("generation", "evaluation", "saving", "collectives", "other"),
)
LABELS = {part: part for part in PARTS} | {
    "data": "loading data",
    "weights": "waiting for weights",
    "reducing": "reducing gradients",
    "collectives": "waiting in other collectives",
    "other": "the script's own code",
}
_DEVICE_CLOCK = "the device's clock"
_MOST_CELLS = 1 << 17  # ranks times steps
_KEPT = (*WORK, *WAITS, "generation_waiting", "pause_waiting")


def shares(rows: Rows) -> dict[str, float]:
    """Of all the time in those steps. On a GPU the waits for weights are known in some steps, and scaled from them."""
    seconds = {part: float(np.nansum(rows[part])) for part in PARTS}
    known = rows.where(rows.has("weights"))
    unknown = rows.where(~rows.has("weights"))
    for part in ("forward", "backward"):
        passes = float(np.sum(known["forward"] + known["backward"] + known["weights"]))
        moved = float(np.sum(unknown[part])) * float(np.sum(known["weights"])) / passes if passes else 0
        seconds[part] -= moved
        seconds["weights"] += moved
    total = sum(seconds.values())
    return {part: max(0, value) / total if total else 0 for part, value in seconds.items()}


def _a_second(rows: Rows, counts: dict[int, float]) -> float | None:
    known = [
        (counts[step], seconds)
        for step, seconds in zip(rows["step"].tolist(), step_seconds(rows), strict=True)
        if counts.get(step)
    ]
    total, seconds = np.sum(known, axis=0) if known else (0, 0)
    return float(total / seconds) if seconds else None


def throughput(process: Process, rows: Rows) -> dict[str, float | None]:
    """Over those of the steps whose counts are still known."""
    given: dict[int, float] = {}
    for chapter in process.notes(notes.Chapter):
        given[chapter.step] = given.get(chapter.step, 0) + chapter.input_tokens
    curves = process.curves()
    curves = curves.where(curves.has("tokens"))
    counted = dict(zip(curves["step"].astype(int).tolist(), curves["tokens"].tolist(), strict=True))
    return {"tokens": _a_second(rows, given), "labels": _a_second(rows, counted)}


def step_seconds(rows: Rows) -> Column:
    return np.asarray(np.nansum([rows[part] for part in PARTS], axis=0))


def steady(rows: Rows) -> Rows:
    """Whole steps, without the first, in which traces are recorded and memory is first touched."""
    whole = rows.where(rows["is_whole"] == 1)
    return whole.last(len(whole) - WARM_UP_STEPS) if len(whole) > 2 * WARM_UP_STEPS else whole


def clock_of(rows: Rows) -> str:
    return _DEVICE_CLOCK if rows["is_device_clock"].any() else "the host's clock"


@dataclass
class Times:
    """Each array has a row for each rank, and a column for each step that all of them have recorded."""

    ranks: list[int]
    steps: Column
    parts: dict[str, Column]  # NaN where a wait was not measured
    clock: str

    @classmethod
    def of(cls, run: Run) -> Times:
        first = steady(run.first.usage())
        steps = np.unique(first["step"])
        most = _MOST_CELLS // len(run.ranks)
        if len(steps) > most:  # those with their waits first
            spread = steps[:: -(-2 * len(steps) // most)]
            steps = np.union1d(spread, first["step"][first.has("weights")][-(most // 2) :])
        parts = {part: np.full((len(run.ranks), len(steps)), np.nan) for part in _KEPT}
        is_shared = np.ones(len(steps), bool)
        for place, process in enumerate(run.processes if len(steps) else ()):
            rows = steady(process.usage())
            _, columns, found = np.intersect1d(steps, rows["step"], return_indices=True)
            for part in _KEPT:
                parts[part][place, columns] = rows[part][found]
            is_shared &= ~np.isnan(parts["forward"][place])
        parts = {part: values[:, is_shared] for part, values in parts.items()}
        return cls(sorted(run.ranks), steps[is_shared], parts, clock_of(first))

    @property
    def is_on_device(self) -> bool:
        return self.clock == _DEVICE_CLOCK

    @property
    def has_all_waits(self) -> bool:
        return not np.isnan(self.parts["weights"]).any()

    def with_waits(self) -> Times:
        """The steps in which every rank's waits for weights were measured."""
        is_known = ~np.isnan(self.parts["weights"]).any(axis=0)
        parts = {part: values[:, is_known] for part, values in self.parts.items()}
        return Times(self.ranks, self.steps[is_known], parts, self.clock)

    @functools.cached_property
    def seconds(self) -> Column:
        """Of each step, without evaluation and saving."""
        training = [self.parts[part] for part in PARTS if part not in ("evaluation", "saving")]
        return np.asarray(np.median(np.nansum(training, axis=0), axis=0))

    def own_work(self) -> dict[str, Column]:
        """The parts that hold no wait for another rank."""
        own = {"data": self.parts["data"]}
        if self.has_all_waits:
            own |= {part: self.parts[part] for part in ("forward", "backward", "optimizer")}
        if not np.isnan(self.parts["collectives"]).any():
            own["other"] = self.parts["other"]
        if not np.isnan(self.parts["generation_waiting"]).any():
            own["generation"] = self.parts["generation"] - self.parts["generation_waiting"]
        return own
