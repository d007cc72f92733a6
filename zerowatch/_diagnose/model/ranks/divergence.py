"""The point at which ranks diverged. It can lie well before the first collective that differs: a training pass
gathers the same weights as an evaluation or a generation pass does."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from zerowatch._diagnose.model.ranks.alignment import Alignment
from zerowatch._diagnose.model.ranks.divergence_kinds import Divergence, RankGroup, classify
from zerowatch._diagnose.model.ranks.lanes import Entry
from zerowatch._diagnose.model.replay.actions import Action, actions
from zerowatch._diagnose.model.replay.moment import lead_up, moment_at
from zerowatch._read.run import Run
from zerowatch._read.stream import Chapter

_MOST_SIDES = 6
_FEW_RANKS = 64


def _sides(run: Run, entries: dict[int, Entry], finished: list[int]) -> list[RankGroup]:
    """Ranks that behaved alike, the largest group first."""
    alike: dict[object, list[int]] = defaultdict(list)
    for rank, entry in sorted(entries.items()):
        extra_phases = moment_at(entry.process, entry.position).extra_phases if len(entries) <= _FEW_RANKS else []
        alike[entry.lane, entry.count, entry.key, tuple(extra_phases)].append(rank)
    sides = [RankGroup(ranks, entries[ranks[0]].process, entries[ranks[0]]) for ranks in alike.values()]
    if finished:
        sides.append(RankGroup(finished, run.ranks[finished[0]], None))
    return sorted(sides, key=lambda side: -len(side.ranks))


def _from_common_start(a: RankGroup, b: RankGroup, steps_back: int) -> tuple[list[Chapter], list[Chapter]] | None:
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


def _at_action(side: RankGroup, action: Action | None) -> RankGroup:
    return replace(side, action=action.frozen() if action else None)


def _at_entry(side: RankGroup) -> RankGroup:
    if side.entry is None:
        return side
    return replace(side, action=Action(moment_at(side.process, side.position), side.entry.code))


def _part(a: RankGroup, b: RankGroup, steps_back: int, alignment: Alignment) -> tuple[int, RankGroup, RankGroup]:
    """How many of the job's actions two sides share, and the two with their first differing actions filled in."""
    subgroups = alignment.subgroups
    # Ranks rightly differ in a group that holds only one of them.
    apart = {lane for lane in subgroups if not {a.process.rank, b.process.rank} <= alignment.members[lane]}

    def mirrored(side: RankGroup, chapters: list[Chapter]) -> Iterator[Action]:
        return (action for action in actions(side.process, chapters) if action.lane not in apart)

    if common := _from_common_start(a, b, steps_back):
        shared = 0
        for ours, theirs in itertools.zip_longest(mirrored(a, common[0]), mirrored(b, common[1])):
            if ours is None or theirs is None or not _are_alike(ours, theirs, alignment.is_coarse):
                if (ours or not a.entry) and (theirs or not b.entry):
                    return shared, _at_action(a, ours), _at_action(b, theirs)
                break
            shared += ours.lane not in subgroups
    return 1 << 62, _at_entry(a), _at_entry(b)


def _pairs_in_subgroups(
    sides: list[RankGroup], entries: dict[int, Entry], alignment: Alignment
) -> Iterator[tuple[RankGroup, RankGroup]]:
    """Those of a subgroup's members that did something else, and those that called it."""

    def within(side: RankGroup, members: set[int]) -> RankGroup | None:
        ranks = [rank for rank in side.ranks if rank in members]
        entry = next((entries[r] for r in ranks if r in entries and entries[r].process.rank in members), None)
        return RankGroup(ranks, entry.process, entry) if entry else None

    for side in sides:
        if side.entry and side.entry.lane in alignment.subgroups:
            others = (within(other, alignment.members[side.entry.lane]) for other in sides if other is not side)
            yield from ((other, side) for other in others if other)


def find_divergence(run: Run, alignment: Alignment, finished: list[int]) -> Divergence | None:
    """`finished` are ranks that exited cleanly while others still needed them."""
    entries = alignment.conflict or (alignment.pending if finished else {})
    sides = _sides(run, entries, [rank for rank in finished if rank not in entries])
    if len(sides) < 2:
        return None

    pairs = list(itertools.islice(_pairs_in_subgroups(sides, entries, alignment), _MOST_SIDES))
    pairs += [(sides[0], side) for side in sides[1:_MOST_SIDES]]

    def parted_within(steps_back: int) -> Divergence:
        partings = (_part(*pair, steps_back, alignment) for pair in pairs)
        _, major, minor = min(partings, key=lambda parting: parting[0])
        divergence = classify(major, minor, sides)
        divergence.is_certain = divergence.is_certain and not alignment.is_coarse
        return divergence

    divergence = parted_within(steps_back=1)  # DeepSpeed compares the ranks' traces only when the next pass begins
    # A rank that skips a batch can stay in step with the others' collectives, and only shows it by ending early.
    may_be_an_end = divergence.kind == "data" or not divergence.is_certain
    if may_be_an_end and (earlier := parted_within(steps_back=1000)).kind in ("backward", "exception"):
        return earlier
    return divergence
