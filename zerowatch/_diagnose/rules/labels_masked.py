"""Finds the cause `labels-masked` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.health.streaks import first_streak, streak_finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import labels_masked as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := first_streak(case, "masked"):
        evidence = []
        if not shared.note.is_loss_finite:
            logged = ", which Trainer does not log" if shared.process.last(notes.Trainer) else ""
            evidence.append(f"With no label to count, the loss is NaN{logged}.")
        yield streak_finding(shared, known.WHAT, known.FIX, *evidence)


RULE = Rule(known.CAUSE, survey=survey, precedence=6, evidence="own")
