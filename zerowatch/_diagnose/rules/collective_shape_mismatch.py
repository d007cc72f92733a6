"""Finds the cause `collective-shape-mismatch` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import divergence_finding
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import collective_shape_mismatch as known


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or divergence.kind != "shape":
        return
    ours, theirs = divergence.odd.action, divergence.rest.action
    assert ours and theirs and ours.call and theirs.call
    operation = ours.call.operation
    if ours.call.dtype != theirs.call.dtype:
        what, fix = "dtypes", known.SAME_DTYPE
    else:
        what = "sizes"
        fix = known.SAME_SHAPE
    evidence = [f"At step {divergence.step} the ranks reached the same {operation} with different {what}."]
    if operation == "all_gather":
        evidence.append(
            "The sizes below are those of the result that each rank expected: its own tensor's, times the ranks."
        )
    yield divergence_finding(
        case,
        divergence,
        f"ranks passed different {what} to one {operation}",
        evidence,
        ranks=divergence.minority,
        sites=[Site.of("the call", ours.site)],
        fix=fix,
    )


RULE = Rule(known.CAUSE, survey=survey, precedence=2)
