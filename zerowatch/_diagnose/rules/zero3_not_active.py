"""The configuration meant ZeRO-3 on several ranks, and the job runs something else.

DeepSpeed ignores top-level keys that it does not know, so `zero_optimisation` gives stage 0. accelerate falls back to
DDP when it is not set up for DeepSpeed, as with `use_cpu`. And processes that never join one group each train a
model of their own. Mostly nothing raises; the job only needs more memory, or learns less.

**Fix.** Correct the key, or the launch. `zerowatch check` finds the first two before the job starts.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._faults import SETUP_NOTES, why_not_zero3

_FIXES = {
    "the key": 'write it as "zero_optimization": {"stage": 3}',
    "alone": "make the processes join one group: with accelerate, choose distributed_type DEEPSPEED; on a CPU, build "
    'PartialState(backend="gloo") first',
    "no DeepSpeed engine": "launch with distributed_type DEEPSPEED and without use_cpu or ACCELERATE_USE_CPU",
}


def survey(case: Case) -> Iterator[Finding]:
    world = case.run.world
    for kind in SETUP_NOTES:
        for shared in case.shared(kind, functools.partial(why_not_zero3, kind, launched=world)):
            why = why_not_zero3(kind, shared.note, world) or ""
            yield Finding(
                "ZeRO-3 was asked for, and is not what runs",
                severity="warning",
                ranks=shared.ranks,
                step=shared.note["step"],
                sites=[Site.of("the set-up", shared.process.names.site(shared.note["site"]))],
                evidence=[f"{why[0].upper()}{why[1:]}."],
                fix=next(fix for sign, fix in _FIXES.items() if sign in why),
            )
            return


def explain(case: Case, failure: Failure) -> Finding | None:
    """A trainer that believes it is alone works out another total batch than DeepSpeed does."""
    found = next(survey(case), None)
    if found is None or failure.symptom != "batch-config-mismatch" or "alone" not in found.evidence[0]:
        return None
    evidence = [*found.evidence, "DeepSpeed counted all of them, so the two disagree about the total batch."]
    return failure.finding(
        found.summary,
        sites=found.sites,
        evidence=evidence,
        fix=found.fix,
        wont_help=["changing the batch sizes to fit"],
    )


RULE = Rule("zero3-not-active", __doc__, ("batch-config-mismatch",), explain, survey)
