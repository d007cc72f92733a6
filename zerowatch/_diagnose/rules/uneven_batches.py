"""Finds the cause `uneven-batches` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import contrast, divergence_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import uneven_batches as known


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or divergence.kind != "data":
        return
    evidence = [contrast(divergence)]
    end = divergence.odd.process.last(notes.DataEnd)
    if end and end.step >= divergence.step - 1 and end.batches is not None:
        batches = counted(end.batches, "batch", "batches")
        evidence.append(f"The DataLoader of rank {divergence.odd.process.rank} ended after {batches}.")
    yield divergence_finding(
        case,
        divergence,
        f"{rank_list(divergence.odd.ranks)} left the training loop while the others had another batch",
        evidence,
        fix=known.cut_or_pad(case.run.world),
    )


RULE = Rule(known.CAUSE, survey=survey, precedence=2)
