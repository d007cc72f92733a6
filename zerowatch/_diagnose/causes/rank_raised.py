"""One rank raised an error of its own.

The others then report a closed connection or a timeout, and the launcher may name one of them as the root cause. If
the rank catches the error and skips the batch, it stays alive but falls out of step, and the job hangs instead.

**Fix.** Look at that rank's error alone. What differs between ranks is usually the batch, the host or the GPU. To
skip a bad batch, all ranks must skip it together.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import contrast, divergence_finding
from zerowatch._diagnose.describe.unexplained import describe_failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure, headline
from zerowatch._known.advice import Advice


def describe(case: Case, failure: Failure) -> Finding | None:
    if failure.symptom == "rank-disagreement" or not case.spared:  # the rank that notices is not the one at fault
        return None
    finding = describe_failure(case, failure)
    finding.summary = f"{rank_list(failure.ranks)} raised {failure.note.type}, and the others did not"
    if len(case.own_failures) > 1:
        finding.summary = f"{rank_list(failure.ranks)} raised {failure.note.type}, and some ranks raised nothing"
    finding.confidence = "established"
    if failure.symptom is None:
        finding.fix = Advice(
            f"the cause is not known. Start from the line that raised, and from what only {rank_list(failure.ranks)} "
            "has: its batch, or its machine"
        )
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
        fix="let the error end the job, or avoid it: one rank cannot leave a pass that the others are still in",
    )


CAUSE = Cause("rank-raised", __doc__, symptoms=("collective-timeout",), describe=describe, survey=survey)
