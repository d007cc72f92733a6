"""The learning rate stays at zero.

A warm-up begins at zero, and leaves it after a step or two. Five steps in a row at zero mean that the scheduler is
never stepped, or that its schedule is over. A schedule ends early when it was given too few steps, or when both
DeepSpeed and the script step it.

**Fix.** Pass the scheduler to `deepspeed.initialize` or step it yourself, and not both. Give it the number of
optimizer steps.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._streaks import first_streak, streak_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._known.warnings import zero_learning_rate as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := first_streak(case, "zero-rate"):
        streak = shared.note
        when = "It has been 0 from the first step." if streak.is_from_start else "Before that, it was above 0."
        yield streak_finding(shared, known.WHAT, known.fix(streak), when)


CAUSE = Cause("zero-learning-rate", __doc__, law=Law.LEARNS, survey=survey, evidence="own")
