"""DeepSpeed skips one step after another, so nothing is learnt.

It skips a step whose gradients are not finite, and under fp16 it then halves the loss scale. Up to twenty such steps
at the start are how fp16 finds its scale, and are not reported. It is a fault when the loss itself is not finite,
when the scale has fallen to 8 or stands still, or when there is no scale to lower.

**Fix.** Use bf16 for a model that was pretrained in it. Otherwise remove the source of the [bad
value](not-finite.md).
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._streaks import first_streak, streak_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._known.warnings import steps_skipped as known

_FEWEST_STEPS = 16  # a shorter run may be a trial that ends before fp16 has found its scale


def _from_streak(case: Case) -> Finding | None:
    shared = first_streak(case, "skipped")
    if shared is None:
        return None
    streak = shared.note
    rows = shared.process.curves(shared.note.engine)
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
        fix="lower fp16.initial_scale_power, or train for longer",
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


CAUSE = Cause(
    "steps-skipped",
    __doc__,
    symptoms=("loss-scale-overflow",),
    law=Law.LEARNS,
    explain=explain,
    survey=survey,
    needs_real_job=True,
)
