"""The module in which one rank takes longer than another, by the times of their latest events."""

from __future__ import annotations

import numpy as np

from zerowatch._format import layout
from zerowatch._read.files import indexes, kinds
from zerowatch._read.process import Process

_MOST_EVENTS = 100_000


def _seconds_by_module(process: Process, direction: str) -> dict[str, float]:
    """The mean time from a module's events to the next event that is no collective."""
    ring = process.ring_events()
    codes = ring.codes[-_MOST_EVENTS:]
    times = ring.times[-_MOST_EVENTS:].astype(np.int64)
    is_kept = (codes > 0) & (kinds(codes) != layout.COLLECTIVE)
    codes = codes[is_kept][:-1]
    gaps = np.diff(times[is_kept]) / 1e9
    entry, leave = (layout.FORWARD, layout.FORWARD_END) if direction == "forward" else (layout.BACKWARD, None)
    seconds: dict[str, float] = {}
    for kind in filter(None, (entry, leave)):
        is_of_kind = kinds(codes) == kind
        modules = indexes(codes[is_of_kind]).astype(np.int64)
        counts = np.bincount(modules)
        totals = np.bincount(modules, gaps[is_of_kind])
        for index in np.flatnonzero(counts).tolist():
            name = process.names.module(index).name
            if kind == leave:  # what follows a module's end is its parent's code
                if not name:
                    continue
                name = name.rpartition(".")[0]
            seconds[name] = seconds.get(name, 0) + totals[index] / counts[index]
    return seconds


def slow_module(slow: Process, peer: Process, direction: str) -> str | None:
    """None unless one module has most of the difference."""
    ours = _seconds_by_module(slow, direction)
    theirs = _seconds_by_module(peer, direction)
    excess = {name: seconds - theirs.get(name, 0) for name, seconds in ours.items() if seconds > theirs.get(name, 0)}
    worst = max(excess, key=excess.__getitem__, default=None)
    return worst if worst is not None and excess[worst] > 0.6 * sum(excess.values()) else None
