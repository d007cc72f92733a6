"""The configuration meant ZeRO-3 on several ranks, and the job runs something else.

DeepSpeed ignores top-level keys that it does not know, so `zero_optimisation` gives stage 0. accelerate falls back to
DDP when it is not set up for DeepSpeed, as with `use_cpu`. And processes that never join one group each train a
model of their own. Mostly nothing raises; the job only needs more memory, or learns less.

**Fix.** Correct the key, or the launch. `zerowatch check` finds the first two before the job starts.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._known.warnings import zero3_not_active as known

_Setup = notes.Engine | notes.Setup
_KINDS: tuple[type[_Setup], ...] = (notes.Engine, notes.TrainCall, notes.Trainer, notes.Accelerator)
CHOOSE_DEEPSPEED = "set distributed_type: DEEPSPEED and use_cpu: false"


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
    if not failure.frames_in("_batch_assertion") or not (found := _find(case)):
        return None
    finding, reason = found
    if not reason.are_ranks_alone:
        return None
    return failure.finding(
        finding.summary,
        sites=finding.sites,
        start=Start(0, ""),
        evidence=[*finding.evidence, "DeepSpeed counted all of them, so the two disagree about the total batch."],
        fix=finding.fix,
        wont_help=["changing the batch sizes to fit"],
    )


CAUSE = Cause(
    "zero3-not-active",
    __doc__,
    symptoms=("batch-config-mismatch",),
    settings=dict.fromkeys(("llamafactory", "swift", "trl"), "deepspeed, and the file that it names"),
    explain=explain,
    survey=survey,
)
