"""Finds the cause `subset-of-ranks` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import contrast, describe_group, divergence_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.ranks.divergence_kinds import Divergence, RankGroup
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import subset_of_ranks as known


def _group_of(side: RankGroup) -> str:
    return describe_group(side.process, side.action.lane if side.action else None)


def _in_other_groups(case: Case, divergence: Divergence) -> Finding:
    """Neither side is more to blame than the other."""
    a, b = sorted((divergence.odd, divergence.rest), key=lambda side: side.ranks)
    evidence = (
        f"At step {divergence.step} {rank_list(a.ranks)} {a.describe(b)} in {_group_of(a)}, and "
        f"{rank_list(b.ranks)} in {_group_of(b)}."
    )
    summary = "ranks made the same call in different process groups"
    return divergence_finding(
        case, divergence, summary, [evidence], fix=known.SAME_GROUP, ranks=sorted(a.ranks + b.ranks)
    )


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or (action := divergence.odd.action) is None or case.external_read:
        return
    if divergence.kind == "group":
        yield _in_other_groups(case, divergence)
    if divergence.kind != "subset":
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
    if action.lane in case.alignment.subgroups:
        summary += f" of {_group_of(divergence.odd)}"
    yield divergence_finding(case, divergence, summary, evidence, fix=fix)


RULE = Rule(known.CAUSE, survey=survey, precedence=2)
