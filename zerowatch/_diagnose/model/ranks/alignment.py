"""Lines the ranks up by the sequence of their collectives, never by their clocks.

Under NCCL the CPU runs ahead of a stuck collective, so ranks stop at different distances past the fault. Only the
first entry on which they differ means anything, and a rank that is merely less far along differs in nothing.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from zerowatch._diagnose.model.ranks.lanes import Entry, Lane
from zerowatch._format import layout, notes, tables
from zerowatch._read.names import expand
from zerowatch._read.process import Process
from zerowatch._read.run import Run

_WINDOW = 1 << 16


@dataclass
class Alignment:
    members: dict[str, set[int]] = field(default_factory=dict)  # lane -> its ranks, recorded or not
    backends: set[str] = field(default_factory=set)
    ranks: set[int] = field(default_factory=set)  # those whose recording can be compared
    conflict: dict[int, Entry] = field(default_factory=dict)  # if ranks differ: what each issued at that point
    pending: dict[int, Entry] = field(default_factory=dict)  # each rank's first collective that some member lacks
    is_circular: bool = False  # the conflict is only that ranks wait for each other, in different groups
    lost_conflict: bool = False  # the hashes differ, but the events that would say where are overwritten
    is_coarse: bool = False  # some rank's table of calls filled, after which it no longer told weights apart

    @property
    def awaited(self) -> list[int]:
        """The ranks that others wait for, and that wait for nobody themselves."""
        needed = {rank for lane in {entry.lane for entry in self.pending.values()} for rank in self.members[lane]}
        return sorted(needed & self.ranks - self.pending.keys())

    @functools.cached_property
    def subgroups(self) -> set[str]:
        """The lanes that leave some rank out."""
        return {lane for lane, members in self.members.items() if not self.ranks <= members}

    @property
    def is_asynchronous(self) -> bool:
        return any("ccl" in backend for backend in self.backends)


def _first_difference(lanes: list[Lane], start: int) -> int | None:
    longest = max(lanes, key=lambda lane: lane.length)
    for first in range(start, longest.length, _WINDOW):
        reference = longest.keys(first, min(first + _WINDOW, longest.length))
        offsets = []
        for lane in lanes:
            if lane is not longest and lane.length > first:
                keys = lane.keys(first, min(first + _WINDOW, lane.length))
                known = (keys > 0) & (reference[: len(keys)] > 0)
                different = np.flatnonzero(known & (keys != reference[: len(keys)]))
                if len(different):
                    offsets.append(int(different[0]))
        if offsets:
            return first + min(offsets)
    return None


def _last_common(checkpoints: list[dict[int, int]]) -> int:
    return max(set.intersection(*map(set, checkpoints)))


def _mismatch(lanes: dict[int, Lane], alignment: Alignment) -> dict[int, Entry]:
    checkpoints = {rank: lane.checkpoints(everywhere=False) for rank, lane in lanes.items()}
    if not _last_common(list(checkpoints.values())):
        checkpoints = {rank: lane.checkpoints(everywhere=True) for rank, lane in lanes.items()}
    anchor = _last_common(list(checkpoints.values()))
    alike: dict[int, list[int]] = defaultdict(list)
    for rank, hashes in checkpoints.items():
        alike[hashes[anchor]].append(rank)
    if len(alike) == 1:
        representatives = {rank: [rank] for rank in lanes}
        start = anchor
    else:  # it happened earlier, and one rank of each history can stand for the rest
        representatives = {ranks[0]: ranks for ranks in alike.values()}
        histories = [lanes[rank].checkpoints(everywhere=True) for rank in representatives]
        start = max(count for count, value in histories[0].items() if all(h.get(count) == value for h in histories))
    count = _first_difference([lanes[rank] for rank in representatives], start)
    if count is None:
        alignment.lost_conflict |= len(alike) > 1 and not alignment.is_coarse
        return {}
    entries = ((lanes[representative].entry(count), ranks) for representative, ranks in representatives.items())
    return {rank: entry for entry, ranks in entries if entry for rank in ranks}


def _keep_earliest(kept: dict[int, Entry], entries: dict[int, Entry]) -> None:
    for rank, entry in entries.items():
        if rank not in kept or (entry.step, entry.position) < (kept[rank].step, kept[rank].position):
            kept[rank] = entry


def _wait_for_each_other(alignment: Alignment) -> bool:
    """Two ranks that each wait, in a different group, for the other: no single lane shows that."""
    waiting: dict[str, set[int]] = defaultdict(set)
    for rank, entry in alignment.pending.items():
        waiting[entry.lane].add(rank)
    members = alignment.members
    return any(a != b and waiting[a] & members[b] and waiting[b] & members[a] for a in waiting for b in waiting)


def _comparable(run: Run) -> dict[int, Process]:
    usable = {p.rank: p for p in run.processes if not p.damage and p.has_probe("collectives")}
    # A rank that began to record at another point than its peers counts from somewhere else.
    if len({process.header.joined_late for process in usable.values()}) > 1:
        usable = {rank: process for rank, process in usable.items() if not process.header.joined_late}
    return usable


def _backends(run: Run) -> set[str]:
    backends = {group.backend for process in run.processes for group in process.rows(tables.Group)}
    # zerowatch 0.1 did not record which backend torch had chosen. For a GPU that is NCCL.
    if "undefined" in backends and any("cuda" in note.device for note in run.first.pinned(notes.Engine)):
        backends.add("nccl")
    return backends


def _align_lane(alignment: Alignment, name: str, members: dict[int, Process]) -> None:
    lanes = {rank: Lane(process, name, alignment.is_coarse) for rank, process in members.items()}
    if len(lanes) < 2:
        return
    _keep_earliest(alignment.conflict, _mismatch(lanes, alignment))
    if name != layout.GRADIENT_LANE:
        answered = min(lane.length for lane in lanes.values())
        ahead = {rank: lane.entry(answered) for rank, lane in lanes.items() if lane.length > answered}
        _keep_earliest(alignment.pending, {rank: entry for rank, entry in ahead.items() if entry})


def _settle_pending(alignment: Alignment) -> None:
    alignment.is_circular = not alignment.conflict and _wait_for_each_other(alignment)
    if alignment.conflict or alignment.is_circular:
        is_at_the_end = not alignment.conflict or min(e.step for e in alignment.conflict.values()) >= min(
            (entry.step for entry in alignment.pending.values()), default=1 << 62
        )
        if is_at_the_end:
            _keep_earliest(alignment.conflict, alignment.pending)


def align(run: Run) -> Alignment:
    usable = _comparable(run)
    alignment = Alignment(ranks=set(usable))
    alignment.backends = _backends(run)
    for process in usable.values():
        for group in process.rows(tables.Group):
            if group.lane not in alignment.members:
                alignment.members[group.lane] = set(expand(group.ranks))
    first_models = [process.rows(tables.Model)[:1] for process in usable.values()]
    is_one_model = all(model == first_models[0] for model in first_models)
    is_traced = all(p.has_probe("modules") and not p.has_filled("models") for p in usable.values())
    alignment.is_coarse = any(process.has_filled("calls") for process in usable.values())
    gradients = {layout.GRADIENT_LANE: set(usable)} if is_one_model and is_traced else {}
    for name, members in {**alignment.members, **gradients}.items():
        _align_lane(alignment, name, {rank: usable[rank] for rank in sorted(members & usable.keys())})
    _settle_pending(alignment)
    return alignment
