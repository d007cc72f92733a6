"""Which ranks the others wait for, from when each issued the same recent collectives."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from zerowatch._diagnose.model.ranks.alignment import Alignment
from zerowatch._diagnose.model.ranks.lanes import Lane
from zerowatch._read.run import Run

_RECENT = 2000
_LATE_SECONDS = 5


def _arrivals(
    run: Run, alignment: Alignment, name: str
) -> tuple[list[int], npt.NDArray[np.float64], npt.NDArray[np.int64]]:
    """The lane's ranks; how long after the first of them each issued each collective; and the positions of those."""
    ranks = sorted(alignment.members[name] & alignment.ranks)
    lanes = [Lane(run.ranks[rank], name) for rank in ranks]
    end = min((lane.length for lane in lanes), default=0)
    recent = [lane.recent_times(end, _RECENT) for lane in lanes]
    count = min((len(times) for times, _ in recent), default=0)
    if len(ranks) < 2 or not count:
        return [], np.zeros((0, 0)), np.zeros((0, 0), np.int64)
    times = np.array([times[-count:] for times, _ in recent])
    hosts = np.array([run.ranks[rank].host for rank in ranks])
    # Clocks differ between hosts, but most collectives are issued everywhere at nearly the same time.
    for host in set(hosts) - {hosts[0]}:
        times[hosts == host] -= np.median(times[hosts == host] - times[0])
    return ranks, times - times.min(axis=0), np.array([positions[-count:] for _, positions in recent])


def time_kept_waiting(run: Run, alignment: Alignment) -> dict[int, float]:
    """Rank -> the seconds by which it came last, summed over recent collectives."""
    totals = dict.fromkeys(run.ranks, 0.0)
    for name in alignment.members:
        ranks, delays, _ = _arrivals(run, alignment, name)
        for row, rank in enumerate(ranks):
            totals[rank] += float(delays[row][delays.argmax(axis=0) == row].sum())
    return totals


def late_arrivals(run: Run, alignment: Alignment) -> list[tuple[int, float, int]]:
    """(rank, seconds, position) for ranks that issued one of the very last collectives long after the others."""
    late = []
    for name in alignment.members:
        ranks, delays, positions = _arrivals(run, alignment, name)
        for row, rank in enumerate(ranks):
            in_last_step = positions[row] >= run.ranks[rank].stream.tail.first
            columns = np.flatnonzero(in_last_step & (delays[row] > _LATE_SECONDS))
            if len(columns):
                late.append((rank, float(delays[row][columns[0]]), int(positions[row][columns[0]])))
    return sorted(late, key=lambda arrival: -arrival[1])
