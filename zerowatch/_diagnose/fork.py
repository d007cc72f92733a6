"""The point at which ranks parted ways. It can lie well before the first collective that differs: a training pass
gathers the same weights as an evaluation or a generation pass does."""

from __future__ import annotations

import itertools
from collections import defaultdict

from zerowatch._diagnose.actions import Action, actions
from zerowatch._diagnose.alignment import Alignment
from zerowatch._diagnose.fork_kinds import Fork, Side, classify
from zerowatch._diagnose.lanes import Entry
from zerowatch._diagnose.replay import lead_up, moment_at
from zerowatch._recording.run import Run
from zerowatch._recording.stream import Chapter

_MOST_SIDES, _FEW_RANKS = 6, 64


def _sides(run: Run, entries: dict[int, Entry], finished: list[int]) -> list[Side]:
    """Ranks that behaved alike, the largest group first."""
    alike: dict[object, list[int]] = defaultdict(list)
    for rank, entry in sorted(entries.items()):
        errands = moment_at(entry.process, entry.position).errands if len(entries) <= _FEW_RANKS else []
        alike[entry.lane, entry.count, entry.key, tuple(errands)].append(rank)
    sides = [Side(ranks, entries[ranks[0]].process, entries[ranks[0]]) for ranks in alike.values()]
    sides += [Side(finished, run.ranks[finished[0]], None)] if finished else []
    return sorted(sides, key=lambda side: -len(side.ranks))


def _from_common_start(a: Side, b: Side, steps_back: int) -> tuple[list[Chapter], list[Chapter]] | None:
    def start(chapter: Chapter) -> object:
        return chapter.step, {lane: counts[0] for lane, counts in chapter.lanes.items() if lane in shared and counts[0]}

    ours, theirs = (lead_up(side.process, side.position, steps_back) for side in (a, b))
    shared = ours[-1].lanes.keys() & theirs[-1].lanes.keys()
    for (i, mine), (j, other) in itertools.product(enumerate(ours), enumerate(theirs)):
        if start(mine) == start(other):
            return ours[i:], theirs[j:]
    return None


def _are_alike(ours: Action, theirs: Action, is_coarse: bool) -> bool:
    return ours.token(is_coarse) == theirs.token(is_coarse) and ours.context == theirs.context


def _part(a: Side, b: Side, steps_back: int, is_coarse: bool) -> tuple[int, Side, Side]:
    """How many actions two sides share, and the two with their first differing actions filled in."""
    if common := _from_common_start(a, b, steps_back):
        streams = (actions(side.process, chapters) for side, chapters in zip((a, b), common, strict=True))
        for shared, (ours, theirs) in enumerate(itertools.zip_longest(*streams)):
            if ours is None or theirs is None or not _are_alike(ours, theirs, is_coarse):
                pair = [Side(s.ranks, s.process, s.entry, x and x.frozen()) for s, x in ((a, ours), (b, theirs))]
                if all(side.action or not side.entry for side in pair):
                    return shared, pair[0], pair[1]
                break
    pair = [
        Side(s.ranks, s.process, s.entry, Action(moment_at(s.process, s.position), s.entry.code) if s.entry else None)
        for s in (a, b)
    ]
    return 1 << 62, pair[0], pair[1]


def find_fork(run: Run, alignment: Alignment, finished: list[int]) -> Fork | None:
    """`finished` are ranks that exited cleanly while others still needed them."""
    entries = alignment.conflict or (alignment.pending if finished else {})
    sides = _sides(run, entries, [rank for rank in finished if rank not in entries])
    if len(sides) < 2:
        return None

    def parted_within(steps_back: int) -> Fork:
        partings = (_part(sides[0], side, steps_back, alignment.is_coarse) for side in sides[1:_MOST_SIDES])
        _, major, minor = min(partings, key=lambda parting: parting[0])
        fork = classify(major, minor, sides)
        fork.is_certain = fork.is_certain and not alignment.is_coarse
        return fork

    fork = parted_within(steps_back=1)  # DeepSpeed compares the ranks' traces only when the next pass begins
    # A rank that skips a batch can stay in step with the others' collectives, and only shows it by ending early.
    may_be_an_end = fork.kind == "data" or not fork.is_certain
    if may_be_an_end and (earlier := parted_within(steps_back=1000)).kind in ("backward", "exception"):
        return earlier
    return fork
