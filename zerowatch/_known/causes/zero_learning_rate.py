"""The learning rate stays at zero.

A warm-up begins at zero, and leaves it after a step or two. Five steps in a row at zero mean that the scheduler is
never stepped, or that its schedule is over. A schedule ends early when it was given too few steps, or when both
DeepSpeed and the script step it.

**Fix.** Pass the scheduler to `deepspeed.initialize` or step it yourself, and not both. Give it the number of
optimizer steps.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

WHAT = "the learning rate stays at zero, so the weights do not change"


def fix(streak: notes.Streak) -> str:
    if streak.is_from_start:
        return "pass the scheduler to deepspeed.initialize, or step it yourself; and check that its rate is not 0"
    return "give the schedule the whole number of optimizer steps, and step it once for each: DeepSpeed steps its own"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, fix(note)) if isinstance(note, notes.Streak) and note.what == "zero-rate" else None


CAUSE = Cause("zero-learning-rate", __doc__, law=Law.LEARNS, foresee=foresee)
