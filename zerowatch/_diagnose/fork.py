"""The point at which ranks parted ways. It can lie well before the first collective that differs: a training pass
gathers the same weights as an evaluation or a generation pass does."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from zerowatch._diagnose.actions import Action, actions
from zerowatch._diagnose.alignment import Alignment
from zerowatch._diagnose.lanes import Entry
from zerowatch._diagnose.replay import lead_up, moment_at
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process
from zerowatch._recording.run import Run
from zerowatch._recording.stream import Chapter

Kind = Literal["shape", "generation", "modules", "backward", "data", "subset", "exception"]
_MOST_SIDES, _FEW_RANKS = 6, 64


@dataclass
class Side:
    ranks: list[int]
    process: Process
    entry: Entry | None  # its first collective that the others do not match; None if it had finished instead
    action: Action | None = None  # its first action that they do not

    @property
    def position(self) -> int:
        return self.entry.position if self.entry else self.process.stream.end

    def describe(self, other: Side) -> str:
        if self.action is None:
            return "finished"
        return self.action.describe(other.action.moment.errands if other.action else None)


@dataclass
class Fork:
    kind: Kind
    odd: Side  # the side that the kind is about: it made the call, ran out, finished first, or is the minority
    rest: Side
    sides: list[Side]
    is_certain: bool = True
    exception: Facts | None = None

    @property
    def step(self) -> int:
        return min(side.action.moment.step for side in (self.odd, self.rest) if side.action)

    @property
    def minority(self) -> list[int]:
        """Every rank on a tie."""
        is_tie = len(self.sides[0].ranks) == len(self.sides[1].ranks)
        return sorted(rank for side in self.sides[0 if is_tie else 1 :] for rank in side.ranks)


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


def _part(a: Side, b: Side, steps_back: int) -> tuple[int, Side, Side]:
    """How many actions two sides share, and the two with their first differing actions filled in."""
    if common := _from_common_start(a, b, steps_back):
        streams = (actions(side.process, chapters) for side, chapters in zip((a, b), common, strict=True))
        for shared, (ours, theirs) in enumerate(itertools.zip_longest(*streams)):
            if ours is None or theirs is None or (ours.token, ours.context) != (theirs.token, theirs.context):
                pair = [Side(s.ranks, s.process, s.entry, x and x.frozen()) for s, x in ((a, ours), (b, theirs))]
                if all(side.action or not side.entry for side in pair):
                    return shared, pair[0], pair[1]
                break
    pair = [
        Side(s.ranks, s.process, s.entry, Action(moment_at(s.process, s.position), s.entry.code) if s.entry else None)
        for s in (a, b)
    ]
    return 1 << 62, pair[0], pair[1]


def _swallowed(side: Side, other: Side) -> Facts | None:
    """An exception that only this side met, just before the two parted."""
    moment = (side.action or other.action).moment  # type: ignore[union-attr]
    position = side.action.moment.position if side.action else side.position

    def latest(process: Process) -> Facts | None:
        caught = [note for note in process.notes("exception") if note["through"] and note["step"] == moment.step]
        return next(
            (note for note in reversed(caught) if process is not side.process or note["event"] <= position), None
        )

    ours, theirs = latest(side.process), latest(other.process)
    return ours if ours and (theirs is None or theirs["message"] != ours["message"]) else None


def _has_fewer_batches(side: Side, other: Side) -> bool:
    """Whether a DataLoader ended on `side` just before the fork, and on `other` not, or only after more batches."""

    def ends(of: Side) -> set[int]:
        moment = of.action and of.action.moment
        notes = of.process.recent("data-end") if moment else []
        return {
            n["batches"] or 0
            for n in notes
            if moment and n["step"] >= moment.step - 1 and n["event"] <= moment.position
        }

    ours, theirs = ends(side) - ends(other), ends(other) - ends(side)
    return bool(ours) and (not theirs or min(ours) < min(theirs)) and not _is_under_own_rank_test(side, other)


def _is_under_own_rank_test(side: Side, other: Side) -> bool:
    return bool(
        side.action and side.action.blocks("rank-test") - (other.action.blocks("rank-test") if other.action else set())
    )


def _left_the_loop(side: Side, other: Side) -> bool:
    """Whether `side` left the training behind, as against making an extra call in the middle of it."""
    if side.action is None or other.action is None:
        return side.action is None
    left_trainer = other.action.moment.phase("train") and not side.action.moment.phase("train")
    left_loop = other.action.blocks("loop") - side.action.blocks("loop")
    return bool(left_trainer or left_loop) and not _is_under_own_rank_test(side, other)


def _is_extra(side: Side, other: Side) -> bool:
    """Whether `side` is doing something that a training step does not need and `other` is not doing."""
    action = side.action
    if action is None:
        return False
    theirs = other.action.moment.errands if other.action else []
    is_lone_evaluation = (
        action.grad is False and not action.continues_pass and (not other.action or other.action.grad is not False)
    )
    return bool(set(action.moment.errands) - set(theirs)) or is_lone_evaluation or action.is_own_collective


def _is_one_call(a: Action, b: Action) -> bool:
    if (
        not (a.is_own_collective and b.is_own_collective and a.call and b.call)
        or a.call["operation"] != b.call["operation"]
    ):
        return False
    lines = [[(frame["function"], frame["line"]) for frame in action.site["frames"]] for action in (a, b)]
    is_same_line = lines[0] == lines[1] and a.site["through"] == b.site["through"]
    return a.call["lane"] == b.call["lane"] and (is_same_line or bool(a.blocks("rank-test") & b.blocks("rank-test")))


def _classify(major: Side, minor: Side, sides: list[Side]) -> Fork:
    both_ways = ((minor, major), (major, minor))
    for side, other in both_ways:
        if exception := _swallowed(side, other):
            return Fork("exception", side, other, sides, exception=exception)
    if major.action and minor.action and _is_one_call(major.action, minor.action):
        return Fork("shape", minor, major, sides)
    for side, other in both_ways:
        goes_on = other.action and other.action.moment.phase("generate") and other.action.was_generating
        has_left = side.action is None or not side.action.moment.phase("generate")
        if (
            goes_on
            and other.action
            and (has_left or (side.action and side.action.generations > other.action.generations))
        ):
            return Fork("generation", side, other, sides)
    is_between_passes = not any(side.action and side.action.continues_pass for side in (major, minor))
    for side, other in both_ways:
        if (
            is_between_passes
            and other.action
            and other.action.grad is not False
            and not other.action.moment.errands
            and _has_fewer_batches(side, other)
        ):
            return Fork("data", side, other, sides)
    for side, other in both_ways:
        if other.action and other.action.begins_training_pass and not (side.action and side.action.continues_pass):
            if side.action and side.action.in_backward:
                return Fork("backward", other, side, sides)
            if side.action and side.action.moment.phase("step"):
                return Fork("data", side, other, sides, is_certain=False)
            if not (side.action and side.action.begins_training_pass) and _left_the_loop(side, other):
                # A call behind a test of its own is as likely a lone one as the first after the loop.
                if side.action and side.action.blocks("test") - other.action.blocks("test"):
                    return Fork("subset", side, other, sides, is_certain=False)
                return Fork("data", side, other, sides, is_certain=not (side.action and side.action.moment.errands))
    extras = [(side, other) for side, other in both_ways if _is_extra(side, other)]
    if extras:
        side, other = max(extras, key=lambda pair: _blame(*pair))
        return Fork(
            "subset", side, other, sides, is_certain=len(extras) == 1 or _blame(side, other) > _blame(other, side)
        )
    return Fork(
        "modules",
        minor,
        major,
        sides,
        is_certain=all(side.action and side.action.module for side in (major, minor))
        or any(side.action and side.action.continues_pass for side in (major, minor)),
    )


def _blame(side: Side, other: Side) -> tuple[bool, bool]:
    """Of two sides that are each doing something extra, the one under a test of the rank made the lone call."""
    return _is_under_own_rank_test(side, other), not (side.action and side.action.is_own_collective)


def find_fork(run: Run, alignment: Alignment, finished: list[int]) -> Fork | None:
    """`finished` are ranks that exited cleanly while others still needed them."""
    entries = alignment.conflict or (alignment.pending if finished else {})
    sides = _sides(run, entries, [rank for rank in finished if rank not in entries])
    if len(sides) < 2:
        return None

    def classify(steps_back: int) -> Fork:
        partings = (_part(sides[0], side, steps_back) for side in sides[1:_MOST_SIDES])
        _, major, minor = min(partings, key=lambda parting: parting[0])
        return _classify(major, minor, sides)

    fork = classify(steps_back=1)  # DeepSpeed compares the ranks' traces only when the next pass begins
    # A rank that skips a batch can stay in step with the others' collectives, and only shows it by ending early.
    if fork.kind == "data" and (earlier := classify(steps_back=1000)).kind in ("backward", "exception"):
        return earlier
    return fork
