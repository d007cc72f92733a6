"""Finds the cause `rank-raised` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import contrast, divergence_finding
from zerowatch._diagnose.describe.unexplained import describe_failure
from zerowatch._diagnose.endings.failure import Failure, headline
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import rank_raised as known


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.symptom == "rank-disagreement":  # the rank that notices is not the one at fault
        return None
    raised = {rank for other in case.own_failures if other.note.type == failure.note.type for rank in other.ranks}
    # A rank that has not got this far may be about to raise the same.
    further = (rank for rank, ending in case.endings.items() if ending.failure or ending.how == "completed")
    spared = {*further, *case.alignment.pending} - raised
    if not spared - {rank for other in case.own_failures for rank in other.ranks}:
        return None
    finding = describe_failure(case, failure)
    finding.summary = f"{rank_list(failure.ranks)} raised {failure.note.type}, and the others did not"
    if len(case.own_failures) > 1:
        finding.summary = f"{rank_list(failure.ranks)} raised {failure.note.type}, and some ranks raised nothing"
    finding.confidence = "established"
    if failure.symptom is None:
        finding.fix = known.compare_with_the_others(rank_list(failure.ranks))
    return finding


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or divergence.exception is None:
        return
    yield divergence_finding(
        case,
        divergence,
        f"{rank_list(divergence.odd.ranks)} caught an exception, and fell out of step with the others",
        [
            f"Only {rank_list(divergence.odd.ranks)} met {headline(divergence.exception)}",
            f"It was caught. {contrast(divergence)}",
        ],
        sites=[Site.of("the exception", divergence.exception.site)],
        fix=known.DO_NOT_CATCH,
    )


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=9)
