"""The loss or its gradient is exactly zero, step after step."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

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
    return "where this loss is computed, remove what zeroes it: a factor or a mask of 0, a clamp, or nan_to_num"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    doubt = job.latest.get(notes.Doubt)
    if isinstance(doubt, notes.Doubt) and not doubt.has_ended:  # the trainer's own numbers say more
        return None
    if isinstance(note, notes.Streak) and note.what in KINDS and note.is_from_start and not note.may_be_unrewarded:
        return EarlyWarning(note, what(note), fix(note), stops_strict_job=not note.has_generated)
    return None
