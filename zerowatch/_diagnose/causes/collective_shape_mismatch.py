"""Ranks made the same collective call with tensors of different sizes.

`all_gather`, `all_reduce` and `accelerator.gather` need the same size and dtype on every rank. Batches that are
padded to their own longest sequence differ. NCCL then hangs or returns garbage, and gloo aborts.

**Fix.** Pad first, with `accelerator.pad_across_processes(tensor, dim=...)`; or reduce to a fixed size before the
call; or use `gather_object`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import divergence_finding
from zerowatch._diagnose.describe.libraries import try_another_release, with_release
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._known.advice import either

_SAME_SHAPE = (
    "give the tensor one shape on every rank first: accelerator.pad_across_processes(tensor, dim=...) does that"
)


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or divergence.kind != "shape":
        return
    ours = divergence.odd.action
    theirs = divergence.rest.action
    assert ours and theirs and ours.call and theirs.call
    operation = ours.call.operation
    if ours.call.dtype != theirs.call.dtype:
        what = "dtypes"
        fix = "cast the tensor to one dtype on every rank before this call"
    else:
        what = "sizes"
        fix = _SAME_SHAPE
    evidence = [f"At step {divergence.step} the ranks reached the same {operation} with different {what}."]
    if operation == "all_gather":
        evidence.append(
            "The sizes below are those of the result that each rank expected: its own tensor's, times the ranks."
        )
    calls = [call.split(" ", 1) for call in ours.site.through]
    caller = next((call for call in calls if call[0] not in ("torch", "deepspeed", "accelerate")), None)
    if caller:
        evidence.append(f"The call is in {with_release(caller[0], case.versions)}, not in your code: {caller[1]}.")
        fix = either(try_another_release(caller[0], case.versions), "have the collator pad every batch to one shape")
    yield divergence_finding(
        case,
        divergence,
        f"ranks passed different {what} to one {operation}",
        evidence,
        ranks=divergence.minority,
        sites=[Site.of("the call", ours.site)],
        fix=fix,
    )


CAUSE = Cause(
    "collective-shape-mismatch",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement", "gather-for-metrics"),
    law=Law.SAME_COLLECTIVES,
    survey=survey,
)
