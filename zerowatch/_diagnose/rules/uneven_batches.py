"""Some ranks ran out of data while others began a training pass.

Every training pass needs all ranks. Slicing a dataset by rank, filtering it on each rank, or streaming shards of
different lengths gives one rank fewer batches. It leaves the loop, and the others wait for it in their next gather.
A `break` that only one rank takes has the same effect.

**Fix.** Give every rank the same number of batches: cut or pad the data to a multiple of the world size, or use
`DistributedSampler`. With a stream, set `max_steps`, or `all_reduce` a "still have data" flag before each step.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.divergence import contrast, fork_finding
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import counted, rank_list


def survey(case: Case) -> Iterator[Finding]:
    fork = case.fork
    if fork is None or fork.kind != "data":
        return
    evidence = [contrast(fork)]
    end = fork.odd.process.last("data-end")
    if end and end["step"] >= fork.step - 1 and end["batches"] is not None:
        evidence.append(
            f"The DataLoader of rank {fork.odd.process.rank} ended after {counted(end['batches'], 'batch', 'batches')}."
        )
    yield fork_finding(
        case,
        fork,
        f"{rank_list(fork.odd.ranks)} left the training loop while the others had another batch",
        evidence,
        fix=f"give every rank the same number of batches (cut or pad the data to a multiple of {case.run.world}); "
        "if a break or a stream ends the loop, all_reduce that decision first",
    )


RULE = Rule("uneven-batches", __doc__, ("collective-timeout", "rank-disagreement"), survey=survey, precedence=2)
