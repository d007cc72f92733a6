"""What kind of parting a divergence is, from the first actions on which its two sides differ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from zerowatch._diagnose.model.ranks.lanes import Entry
from zerowatch._diagnose.model.replay.actions import Action
from zerowatch._diagnose.model.replay.passes import last_pass
from zerowatch._format import notes
from zerowatch._format.parts import BlockKind
from zerowatch._read.process import Process

Kind = Literal[
    "shape", "group", "generation", "modules", "backward", "data", "subset", "exception", "detached", "build"
]


@dataclass
class RankGroup:
    ranks: list[int]
    process: Process
    entry: Entry | None  # its first collective that the others do not match; None if it had finished instead
    action: Action | None = None  # its first action that they do not

    @property
    def position(self) -> int:
        return self.entry.position if self.entry else self.process.stream.end

    @property
    def continues_pass(self) -> bool:
        return self.action is not None and self.action.continues_pass

    def describe(self, other: RankGroup) -> str:
        if self.action is None:
            return "finished"
        return self.action.describe(other.action.moment.extra_phases if other.action else None)


@dataclass
class Divergence:
    kind: Kind
    odd: RankGroup  # the side that the kind is about: it made the call, ran out, finished first, or is the minority
    rest: RankGroup
    sides: list[RankGroup]
    is_certain: bool = True
    exception: notes.Error | None = None

    @property
    def step(self) -> int:
        return min(side.action.moment.step for side in (self.odd, self.rest) if side.action)

    @property
    def minority(self) -> list[int]:
        """Every rank on a tie."""
        is_tie = len(self.sides[0].ranks) == len(self.sides[1].ranks)
        return sorted(rank for side in self.sides[0 if is_tie else 1 :] for rank in side.ranks)


def _own_blocks(side: RankGroup, other: RankGroup, kind: BlockKind) -> bool:
    """Whether `side` is inside a loop or test of the user's that `other` is outside of."""
    return bool(side.action and side.action.blocks(kind) - (other.action.blocks(kind) if other.action else set()))


def _swallowed(side: RankGroup, other: RankGroup) -> notes.Error | None:
    """An exception that only this side met, just before the two parted."""
    step = next(s.action.moment.step for s in (side, other) if s.action)
    position = side.action.moment.position if side.action else side.position
    ours, theirs = ([n for n in s.process.notes(notes.Error) if n.through and n.step == step] for s in (side, other))
    shared = {note.message for note in theirs}
    return next((note for note in reversed(ours) if note.event <= position and note.message not in shared), None)


def _is_one_call(a: Action, b: Action) -> bool:
    """In whichever group."""
    if not (a.call and b.call and a.is_own_collective and b.is_own_collective):
        return False
    lines = [[(frame.function, frame.line) for frame in action.site.frames] for action in (a, b)]
    is_same_line = lines[0] == lines[1] and a.site.through == b.site.through
    is_if_else = bool(a.blocks("rank-test") & b.blocks("rank-test"))
    return a.call.operation == b.call.operation and (is_same_line or (is_if_else and a.lane == b.lane))


def _left_generate_first(side: RankGroup, other: RankGroup) -> bool:
    if not (other.action and other.action.moment.phase("generate") and other.action.was_generating):
        return False
    return not (
        side.action and side.action.moment.phase("generate") and side.action.generations <= other.action.generations
    )


def _has_fewer_batches(side: RankGroup, other: RankGroup) -> bool:
    """Whether a DataLoader had just ended on `side`, and on `other` not, or only after more batches."""

    def ends(of: RankGroup) -> set[int]:
        if of.action is None:
            return set()
        moment = of.action.moment
        recent = of.process.recent(notes.DataEnd)
        return {n.batches or 0 for n in recent if n.step >= moment.step - 1 and n.event <= moment.position}

    is_other_training = other.action and other.action.grad is not False and not other.action.moment.extra_phases
    if not is_other_training or side.continues_pass or other.continues_pass or _own_blocks(side, other, "rank-test"):
        return False
    ours = ends(side) - ends(other)
    theirs = ends(other) - ends(side)
    return bool(ours) and (not theirs or min(ours) < min(theirs))


def _is_past_the_loop(action: Action, in_loop: Action) -> bool:
    """Whether `action` lies below the loop that the other is in, with no loop around it to lead back there."""
    if action.blocks("loop") or action.moment.phase("train"):
        return False
    for ours, theirs in zip(action.site.frames[::-1], in_loop.site.frames[::-1], strict=False):
        if (ours.file, ours.function) != (theirs.file, theirs.function):
            break
        if ours.line != theirs.line:
            return ours.line > theirs.line and any(block.kind == "loop" for block in theirs.blocks)
    return False


def _against_a_new_pass(side: RankGroup, other: RankGroup, sides: list[RankGroup]) -> Divergence | None:
    """`other` begins a training pass. What did `side` do instead?"""
    action = side.action
    if not (other.action and other.action.begins_training_pass) or side.continues_pass:
        return None
    if action is None:
        return Divergence("data", side, other, sides)
    if action.in_backward:
        return Divergence("backward", other, side, sides)
    if action.moment.phase("step"):
        return Divergence("data", side, other, sides, is_certain=False)
    if not action.begins_training_pass and _is_past_the_loop(action, other.action):
        return Divergence("data", side, other, sides)
    left_trainer = other.action.moment.phase("train") and not action.moment.phase("train")
    has_left = left_trainer or _own_blocks(other, side, "loop")
    if action.begins_training_pass or not has_left or _own_blocks(side, other, "rank-test"):
        return None
    if _own_blocks(side, other, "test"):  # as likely a lone call as the first after the loop
        return Divergence("subset", side, other, sides, is_certain=False)
    is_certain = not action.moment.extra_phases and not _own_blocks(side, other, "setting-test")
    return Divergence("data", side, other, sides, is_certain)


def _is_extra(side: RankGroup, other: RankGroup) -> bool:
    """Whether `side` does something that a training step does not need, and `other` does not."""
    action = side.action
    theirs = other.action
    if action is None:
        return False
    is_lone_evaluation = action.grad is False and not action.continues_pass and not (theirs and theirs.grad is False)
    own_phases = set(action.moment.extra_phases) - set(theirs.moment.extra_phases if theirs else ())
    return bool(own_phases) or is_lone_evaluation or action.is_own_collective


def _suspicion(side: RankGroup, other: RankGroup) -> tuple[bool, bool]:
    """Of two sides that each do something extra, the one under a test of the rank made the lone call."""
    return _own_blocks(side, other, "rank-test"), not (side.action and side.action.is_own_collective)


def _is_building(side: RankGroup) -> bool:
    return side.action is not None and side.action.builds_a_module


def _backward_reached_nothing(side: RankGroup, other: RankGroup) -> bool:
    if not (other.action and other.action.in_backward and other.action.module):
        return False
    if side.action and side.action.module and side.action.in_backward:
        return False
    position = side.action.moment.position if side.action else side.position
    backwards = last_pass(side.process, position).backwards
    return bool(backwards) and not any(call.reached for call in backwards)


def _by_what_came_before(major: RankGroup, minor: RankGroup, sides: list[RankGroup]) -> Divergence | None:
    both_ways = ((minor, major), (major, minor))
    for side, other in both_ways:
        if exception := _swallowed(side, other):
            return Divergence("exception", side, other, sides, exception=exception)
    for side, other in both_ways:
        if _is_building(side):
            is_further = other.action is not None and other.action.moment.phase("initialize") is not None
            if _is_building(other) or is_further:
                return Divergence("build", minor, major, sides, is_certain=_is_building(other))
            return Divergence("subset", side, other, sides)
    for side, other in both_ways:
        if _backward_reached_nothing(side, other):
            return Divergence("detached", side, other, sides)
    return None


def classify(major: RankGroup, minor: RankGroup, sides: list[RankGroup]) -> Divergence:
    """The most specific reading comes first."""
    both_ways = ((minor, major), (major, minor))
    if divergence := _by_what_came_before(major, minor, sides):
        return divergence
    if major.action and minor.action and _is_one_call(major.action, minor.action):
        return Divergence("shape" if major.action.lane == minor.action.lane else "group", minor, major, sides)
    for side, other in both_ways:
        if _left_generate_first(side, other):
            return Divergence("generation", side, other, sides)
    for side, other in both_ways:
        if _has_fewer_batches(side, other):
            return Divergence("data", side, other, sides)
    for side, other in both_ways:
        if divergence := _against_a_new_pass(side, other, sides):
            return divergence
    if extras := [pair for pair in both_ways if _is_extra(*pair)]:
        side, other = max(extras, key=lambda pair: _suspicion(*pair))
        is_certain = len(extras) == 1 or _suspicion(side, other) > _suspicion(other, side)
        return Divergence("subset", side, other, sides, is_certain)
    are_both_modules = all(side.action and side.action.module for side in (major, minor))
    return Divergence("modules", minor, major, sides, are_both_modules or major.continues_pass or minor.continues_pass)
