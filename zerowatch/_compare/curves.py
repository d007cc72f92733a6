"""The first step at which each of two runs' curves part."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zerowatch._read.run import Run
from zerowatch._read.series import Rows

# Each curve with the relative difference that counts. On a GPU, two runs of one job differ a little in any case.
_TOLERANCES = {"batch_hash": 0, "learning_rate": 1e-6, "loss": 0.01, "grad_norm": 0.05, "skipped": 0, "tokens": 0}
_MOST_RANKS = 16


class Parting(NamedTuple):
    curve: str
    step: int
    rank: int
    here: float
    there: float


class CurveComparison(NamedTuple):
    shared_steps: int  # recorded in both
    partings: list[Parting]  # earliest first


def _first_engine(rows: Rows) -> Rows:
    return rows.where(rows["engine"] == rows["engine"][0]) if len(rows) else rows


def compare_curves(here: Run, there: Run) -> CurveComparison:
    first: dict[str, Parting] = {}
    shared = 0
    for rank in sorted(here.ranks.keys() & there.ranks.keys())[:_MOST_RANKS]:
        ours = _first_engine(here.ranks[rank].curves())
        theirs = _first_engine(there.ranks[rank].curves())
        steps, in_ours, in_theirs = np.intersect1d(ours["step"], theirs["step"], return_indices=True)
        shared = max(shared, len(steps))
        for curve, tolerance in _TOLERANCES.items():
            new = ours[curve][in_ours]
            old = theirs[curve][in_theirs]
            is_known = ours.has(curve)[in_ours] & theirs.has(curve)[in_theirs]
            apart = np.flatnonzero(is_known & ~np.isclose(new, old, rtol=tolerance, atol=0, equal_nan=True))
            if len(apart) and (curve not in first or steps[apart[0]] < first[curve].step):
                place = apart[0]
                first[curve] = Parting(curve, int(steps[place]), rank, float(new[place]), float(old[place]))
    return CurveComparison(shared, sorted(first.values(), key=lambda parting: parting.step))
