"""Some ranks ran out of data while others began a training pass.

Every training pass needs all ranks. Slicing a dataset by rank, filtering it on each rank, or streaming shards of
different lengths gives one rank fewer batches. It leaves the loop, and the others wait for it in their next gather.
A `break` that only one rank takes has the same effect.

**Fix.** Give every rank the same number of batches: cut or pad the data to a multiple of the world size, or use
`DistributedSampler`. With a stream, set `max_steps`, or `all_reduce` a "still have data" flag before each step.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

SAME_NUMBER_OF_BATCHES = "give every rank the same number of batches"


def cut_or_pad(world: int) -> str:
    return (
        f"give every rank the same number of batches (cut or pad the data to a multiple of {world}); if a break or"
        " a stream ends the loop, all_reduce that decision first"
    )


CAUSE = Cause(
    "uneven-batches",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement"),
    law=Law.SAME_COLLECTIVES,
    settings=dict.fromkeys(("llamafactory", "swift"), "streaming: false, or max_steps"),
)
