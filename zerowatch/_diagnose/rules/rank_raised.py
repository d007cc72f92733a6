"""One rank raised an error of its own.

The others then report a closed connection or a timeout, and the launcher may name one of them as the root cause. If
the rank catches the error and skips the batch, it stays alive but falls out of step, and the job hangs instead.

**Fix.** Look at that rank's error alone. What differs between ranks is usually the batch, the host or the GPU. To
skip a bad batch, all ranks must skip it together.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.divergence import contrast, fork_finding
from zerowatch._diagnose.failure import Failure, headline
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.unexplained import describe_failure
from zerowatch._diagnose.wording import rank_list


def explain(case: Case, failure: Failure) -> Finding | None:
    raised = {rank for other in case.own_failures if other.note["type"] == failure.note["type"] for rank in other.ranks}
    # A rank that has not got this far may be about to raise the same.
    further = (rank for rank, ending in case.endings.items() if ending.failure or ending.how == "completed")
    if not {*further, *case.alignment.pending} - raised:
        return None
    finding = describe_failure(failure)
    finding.summary = f"{rank_list(failure.ranks)} raised {failure.note['type']}, and the others did not"
    finding.confidence = "established"
    if failure.symptom is None:
        finding.fix = (
            f"start from the line above, and from what sets {rank_list(failure.ranks)} apart: its batch, its "
            "host or its GPU"
        )
    return finding


def survey(case: Case) -> Iterator[Finding]:
    fork = case.fork
    if fork is None or fork.exception is None:
        return
    yield fork_finding(
        case,
        fork,
        f"{rank_list(fork.odd.ranks)} caught an exception, and fell out of step with the others",
        [f"Only {rank_list(fork.odd.ranks)} met {headline(fork.exception)}", f"It was caught. {contrast(fork)}"],
        sites=[Site.of("the exception", fork.exception["site"])],
        fix="let the error end the job, or avoid it: one rank cannot leave a pass that the others are still in",
    )


RULE = Rule("rank-raised", __doc__, ("collective-timeout",), explain, survey, precedence=9)
