"""The loss or its gradient is exactly zero, step after step.

A loss of zero with a gradient is sound: GRPO has one by design. This is about a gradient norm of zero too. A mask or
a weight of zero, a clamp, or a `nan_to_num` gives that. In online RL it means that all rewards in each group are
equal, which may last a while. So the job is warned after five steps only if its loss is a plain cross-entropy, and
otherwise after 100. A stretch that follows learning, or that ends, is only `info`.

**Fix.** Print the terms of the loss, and its mask, for one batch. In online RL, print the rewards.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._doubts import latest_doubts
from zerowatch._diagnose.causes._streaks import first_streak, streak_finding
from zerowatch._diagnose.findings.finding import Finding, Severity
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._known.thresholds import UNREWARDED_STEPS
from zerowatch._known.warnings import zero_loss as known


def survey(case: Case) -> Iterator[Finding]:
    shared = first_streak(case, *known.KINDS)
    if shared is None or any(not doubt.has_ended for doubt in latest_doubts(case, "equal-rewards")):
        return
    streak = shared.note
    rows = shared.process.curves(streak.engine)
    later = rows.where((rows["step"] > streak.at_step) & (rows["grad_norm"] > 0))
    if len(later):
        summary = (
            f"the gradient was exactly zero from step {streak.at_step}, and came back at step {later['step'][0]:.0f}"
        )
        yield streak_finding(shared, summary, f"if that was not meant, {known.fix(streak)}", severity="info")
        return
    may_yet_end = streak.may_be_unrewarded and len(rows) < UNREWARDED_STEPS and bool(case.ranks_that("running"))
    severity: Severity = "warning" if streak.is_from_start and not may_yet_end else "info"
    yield streak_finding(shared, known.what(streak), known.fix(streak), severity=severity)


CAUSE = Cause("zero-loss", __doc__, law=Law.LEARNS, survey=survey, evidence="own", needs_real_job=True)
