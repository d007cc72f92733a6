"""Some ranks ran out of data while others began a training pass.

Every training pass needs all ranks. Slicing a dataset by rank, filtering it on each rank, or streaming shards of
different lengths gives one rank fewer batches. It leaves the loop, and the others wait for it in their next gather.
A `break` that only one rank takes has the same effect.

**Fix.** Give every rank the same number of batches: cut or pad the data to a multiple of the world size, or use
`DistributedSampler`. With a stream, set `max_steps`, or `all_reduce` a "still have data" flag before each step.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import contrast, divergence_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes

SAME_NUMBER_OF_BATCHES = "give every rank the same number of batches"


def _cut_or_pad(world: int) -> str:
    return (
        f"give every rank the same number of batches (cut or pad the data to a multiple of {world}); if a break or"
        " a stream ends the loop, all_reduce that decision first"
    )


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
        fix=_cut_or_pad(case.run.world),
    )


CAUSE = Cause(
    "uneven-batches",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement"),
    law=Law.SAME_COLLECTIVES,
    settings=dict.fromkeys(("llamafactory", "swift"), "streaming: false, or max_steps"),
    survey=survey,
)
