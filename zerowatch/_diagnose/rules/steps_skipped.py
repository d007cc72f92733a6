"""Finds the cause `steps-skipped` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.health.streaks import first_streak, streak_finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import steps_skipped as known

_FEWEST_STEPS = 16  # a shorter run may be a trial that ends before fp16 has found its scale


def _from_streak(case: Case) -> Finding | None:
    shared = first_streak(case, "skipped")
    if shared is None:
        return None
    streak, rows = shared.note, shared.process.curves(shared.note.engine)
    evidence = []
    if streak.loss_scale is not None and len(rows):
        evidence.append(f"The loss scale went from {rows['loss_scale'][0]:,.0f} to {rows['loss_scale'][-1]:,.0f}.")
    if streak.is_loss_finite:
        evidence.append("The loss was finite, and the gradients were not.")
    else:
        evidence.append("The loss itself was not finite, before it was scaled.")
    return streak_finding(shared, known.WHAT, known.fix(streak), *evidence)


def _from_whole_run(case: Case) -> Finding | None:
    rows = case.run.first.curves()
    if len(rows) < _FEWEST_STEPS or not rows["skipped"].all() or case.ranks_that("running"):
        return None
    scales = rows["loss_scale"]
    return Finding(
        "DeepSpeed skipped every step of this run",
        severity="warning",
        ranks=sorted(case.run.ranks),
        step=int(rows["step"][0]),
        evidence=[f"In {len(rows)} steps the loss scale fell from {scales[0]:,.0f} only to {scales[-1]:,.0f}."],
        fix=known.LOWER_THE_START,
    )


def survey(case: Case) -> Iterator[Finding]:
    if finding := _from_streak(case) or _from_whole_run(case):
        yield finding


def explain(case: Case, failure: Failure) -> Finding | None:
    finding = _from_streak(case) if failure.symptom == "loss-scale-overflow" else None
    if finding is None:
        return None
    finding.severity = "error"
    return failure.add_facts(finding)


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=6)
