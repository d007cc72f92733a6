"""Finds the cause `subset-of-ranks` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import contrast, divergence_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import subset_of_ranks as known


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or divergence.kind != "subset" or (action := divergence.odd.action) is None:
        return
    if case.external_read:
        return
    evidence = [contrast(divergence)]
    tests = action.blocks("rank-test")
    if divergence.rest.action:
        tests -= divergence.rest.action.blocks("rank-test")
    if action.builds_a_module:
        evidence.append("zero.Init sends each weight to every rank as it is built.")
        fix = known.BUILD_TOGETHER
    elif tests:
        evidence.append(f"The call is under a test of the rank, on line {max(tests)[1]}.")
        fix = known.NARROW_THE_RANK_TEST
    elif action.grad is False and not action.moment.phase("generate"):
        fix = known.SAME_NUMBER_OF_PASSES
    else:
        fix = known.ALL_OR_NONE
    summary = f"only {rank_list(divergence.odd.ranks)} made a call that needs every rank"
    yield divergence_finding(case, divergence, summary, evidence, fix=fix)


RULE = Rule(known.CAUSE, survey=survey, precedence=2)
