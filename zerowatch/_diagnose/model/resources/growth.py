"""Steady growth in a rank's recorded memory."""

from __future__ import annotations

import math

from zerowatch._diagnose.findings.wording import amount
from zerowatch._format import notes
from zerowatch._format.parts import Pool
from zerowatch._known.growth import SteadyGrowth, follows_inputs, steady_growth
from zerowatch._known.thresholds import GROWTH_STEPS, WARM_UP_STEPS
from zerowatch._read.process import Process

_LEAST_GROWTH = 64 << 20


def largest_batches(process: Process) -> list[tuple[int, int]]:
    """The step and the elements of each batch that was larger than all before it."""
    return [(note.step, math.prod(note.shape)) for note in process.notes(notes.LargestBatch)]


def as_warned(note: notes.Growth) -> SteadyGrowth:
    return SteadyGrowth(note.since_step, note.per_step, note.per_step * (note.step - note.since_step))


def recorded_growth(process: Process, pool: Pool, fewest: int = GROWTH_STEPS) -> SteadyGrowth | None:
    rows = process.usage()
    if not len(rows["step"]):  # the file is lost
        return next((as_warned(note) for note in process.pinned(notes.Growth) if note.pool == pool), None)
    rows = rows.where(rows.has(f"{pool}_bytes") & (rows["is_whole"] == 1))
    steps = rows["step"][WARM_UP_STEPS:].astype(int)
    levels = rows[f"{pool}_bytes"][WARM_UP_STEPS:]
    growth = steady_growth(steps.tolist(), levels.tolist(), fewest)
    if growth is None or growth.total < _LEAST_GROWTH:
        return None
    return None if follows_inputs(growth, int(steps[-1]), largest_batches(process)) else growth


def growth_sentence(growth: SteadyGrowth, pool: Pool) -> str:
    return (
        f"{pool.capitalize()} memory grew by {amount(growth.per_step)} a step since step {growth.since_step}, "
        f"{amount(growth.total)} in all."
    )
