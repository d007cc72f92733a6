"""Finds the cause `zero-loss` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.health.streaks import first_streak, streak_finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import zero_loss as known
from zerowatch._known.thresholds import UNREWARDED_STEPS


def survey(case: Case) -> Iterator[Finding]:
    shared = first_streak(case, *known.KINDS)
    if shared is None:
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
    severity = "warning" if streak.is_from_start and not may_yet_end else "info"
    yield streak_finding(shared, known.what(streak), known.fix(streak), severity=severity)


RULE = Rule(known.CAUSE, survey=survey, precedence=7, evidence="own")
