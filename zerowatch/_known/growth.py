"""Tells steady growth of memory from a job that warms up, or that steps up once. The job and the reader share it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

_PARTS = 4
_LEAST_INPUT_GROWTH = 1.2
_LEAST_SHARE = 0.4  # of the mean rise, which each part must have


class SteadyGrowth(NamedTuple):
    since_step: int
    per_step: float
    total: float


def _through(steps: Sequence[int], levels: Sequence[float]) -> SteadyGrowth | None:
    """By each quarter's lowest level, which a large batch does not move."""
    edges = [len(steps) * part // _PARTS for part in range(_PARTS + 1)]
    lows = [min(range(start, end), key=levels.__getitem__) for start, end in itertools.pairwise(edges)]
    rises = [levels[later] - levels[earlier] for earlier, later in itertools.pairwise(lows)]
    if min(rises) <= max(0, _LEAST_SHARE * sum(rises) / len(rises)) or steps[lows[-1]] <= steps[lows[0]]:
        return None
    per_step = sum(rises) / (steps[lows[-1]] - steps[lows[0]])
    onset = max(place for place in range(edges[1]) if levels[place] <= levels[lows[0]] + per_step / 2)
    return SteadyGrowth(steps[onset], per_step, per_step * (steps[-1] - steps[onset]))


def steady_growth(steps: Sequence[int], levels: Sequence[float], fewest: int) -> SteadyGrowth | None:
    """Over the longest stretch of at least `fewest` points that ends with the last."""
    length = len(steps)
    while length >= max(fewest, _PARTS):
        if growth := _through(steps[-length:], levels[-length:]):
            return growth
        length = length * 3 // 4
    return None


def follows_inputs(growth: SteadyGrowth, until: int, largest: Sequence[tuple[int, int]]) -> bool:
    """Whether the batches grew all along too, as in a curriculum. `largest` has each new largest's step and size."""
    span = (until - growth.since_step) / _PARTS
    sizes = []
    for part in range(1, _PARTS + 1):
        sizes.append(max((size for step, size in largest if step <= growth.since_step + part * span), default=0))
    is_steady = all(earlier < later for earlier, later in itertools.pairwise(sizes))
    return is_steady and sizes[-1] >= _LEAST_INPUT_GROWTH * sizes[0]
