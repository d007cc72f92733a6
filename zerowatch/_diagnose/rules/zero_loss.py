"""Finds the cause `zero-loss` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.health.streaks import first_streak, streak_finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import zero_loss as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := first_streak(case, *known.KINDS):
        streak = shared.note
        severity = "warning" if streak.is_from_start else "info"
        yield streak_finding(shared, known.what(streak), known.fix(streak), severity=severity)


RULE = Rule(known.CAUSE, survey=survey, precedence=7, evidence="own")
