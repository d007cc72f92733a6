"""Steady growth in a rank's recorded memory."""

from __future__ import annotations

from zerowatch._diagnose.findings.wording import amount
from zerowatch._format.parts import Pool
from zerowatch._known.growth import SteadyGrowth, steady_growth
from zerowatch._read.process import Process

_WARM_UP_STEPS, _LEAST_GROWTH = 2, 64 << 20


def recorded_growth(process: Process, pool: Pool, fewest: int = 8) -> SteadyGrowth | None:
    rows = process.usage()
    rows = rows.where(rows.has(f"{pool}_bytes") & (rows["is_whole"] == 1))
    steps, levels = rows["step"][_WARM_UP_STEPS:].astype(int), rows[f"{pool}_bytes"][_WARM_UP_STEPS:]
    growth = steady_growth(steps.tolist(), levels.tolist(), fewest)
    return growth if growth and growth.total >= _LEAST_GROWTH else None


def growth_sentence(growth: SteadyGrowth, pool: Pool) -> str:
    return (
        f"{pool.capitalize()} memory grew by {amount(growth.per_step)} a step since step {growth.since_step}, "
        f"{amount(growth.total)} in all."
    )
