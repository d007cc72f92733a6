"""Finds the cause `zero-learning-rate` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.health.streaks import first_streak, streak_finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import zero_learning_rate as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := first_streak(case, "zero-rate"):
        streak = shared.note
        when = "It has been 0 from the first step." if streak.is_from_start else "Before that, it was above 0."
        yield streak_finding(shared, known.WHAT, known.fix(streak), when)


RULE = Rule(known.CAUSE, survey=survey, precedence=7, evidence="own")
