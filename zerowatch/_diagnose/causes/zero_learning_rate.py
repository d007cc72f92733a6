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
from zerowatch._format import notes
from zerowatch._known.warnings import zero_learning_rate as known


def _from_the_start(updates: notes.Updates | None) -> tuple[list[str], str] | None:
    """What the scheduler's own count shows."""
    if updates is None or len(updates.schedule_steps) < 2:
        return None
    first, *_, last = updates.schedule_steps
    if first is None:
        return ["The optimizer has no scheduler."], "give the optimizer a learning rate above 0"
    if first == last:
        evidence = "The optimizer has a scheduler that begins at 0. The engine was not given it, and nothing steps it."
        return [evidence], "pass the scheduler to deepspeed.initialize, as lr_scheduler"
    return ["The scheduler is being stepped."], "give the schedule a peak rate above 0, and the whole number of steps"


def survey(case: Case) -> Iterator[Finding]:
    if shared := first_streak(case, "zero-rate"):
        streak = shared.note
        evidence, fix = ["Before that, it was above 0."], known.fix(streak)
        if streak.is_from_start:
            evidence, fix = _from_the_start(shared.process.last(notes.Updates)) or ([], fix)
        yield streak_finding(shared, known.WHAT, fix, *evidence)


CAUSE = Cause("zero-learning-rate", __doc__, law=Law.LEARNS, survey=survey, evidence="own", needs_real_job=True)
