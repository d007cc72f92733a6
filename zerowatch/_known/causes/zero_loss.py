"""The loss or its gradient is exactly zero, step after step.

A loss of zero with a gradient is sound: GRPO has one by design. This is about a gradient norm of zero too. A mask or
a weight of zero, a clamp, or a `nan_to_num` gives that. In online RL it means that all rewards in each group are
equal, which may last a while. So the job is warned after five steps only if its loss is a plain cross-entropy, and
otherwise after 100. A stretch that follows learning, or that ends, is only `info`.

**Fix.** Print the terms of the loss, and its mask, for one batch. In online RL, print the rewards.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

KINDS: tuple[notes.StreakKind, ...] = ("zero-loss", "zero-norm")


def what(streak: notes.Streak) -> str:
    if streak.what == "zero-loss":
        return "the loss and its gradient are exactly zero, so nothing is learnt"
    return "the gradient is exactly zero although the loss is not, so nothing is learnt"


def fix(streak: notes.Streak) -> str:
    if streak.has_generated:
        return "print a group's rewards: if they are all equal, or every completion is masked, there is no signal"
    if streak.may_be_unrewarded:
        return "in RL, print a batch's rewards: equal ones give no signal; otherwise print the loss's terms"
    return "print the loss's terms for one batch: look for a mask or weight of zero, a clamp, an argmax or nan_to_num"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Streak) and note.what in KINDS and note.is_from_start and not note.may_be_unrewarded:
        return EarlyWarning(note, what(note), fix(note), stops_strict_job=not note.has_generated)
    return None


CAUSE = Cause("zero-loss", __doc__, law=Law.LEARNS, foresee=foresee)
