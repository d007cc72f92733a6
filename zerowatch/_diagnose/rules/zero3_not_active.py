"""Finds the cause `zero3-not-active` in a recording."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import zero3_not_active as known

_Setup = notes.Engine | notes.Setup
_KINDS: tuple[type[_Setup], ...] = (notes.Engine, notes.TrainCall, notes.Trainer, notes.Accelerator)


def _find(case: Case) -> tuple[Finding, known.Reason] | None:
    why_not = functools.partial(known.why_not_zero3, launched=case.run.world)
    for kind in _KINDS:
        shared = case.first_shared(kind, why_not)
        if shared and (reason := why_not(shared.note)):
            finding = Finding(
                "ZeRO-3 was asked for, and is not what runs",
                severity="warning",
                ranks=shared.ranks,
                step=shared.note.step,
                sites=[Site.of("the set-up", shared.process.names.site(shared.note.site))],
                evidence=[f"{reason.text[0].upper()}{reason.text[1:]}."],
                fix=reason.fix,
            )
            return finding, reason
    return None


def survey(case: Case) -> Iterator[Finding]:
    if found := _find(case):
        yield found[0]


def explain(case: Case, failure: Failure) -> Finding | None:
    """A trainer that believes it is alone works out another total batch than DeepSpeed does."""
    if failure.symptom != "batch-config-mismatch" or not (found := _find(case)):
        return None
    finding, reason = found
    if not reason.are_ranks_alone:
        return None
    return failure.finding(
        finding.summary,
        sites=finding.sites,
        evidence=[*finding.evidence, "DeepSpeed counted all of them, so the two disagree about the total batch."],
        fix=finding.fix,
        wont_help=["changing the batch sizes to fit"],
    )


RULE = Rule(known.CAUSE, explain=explain, survey=survey)
