"""A write under `GatheredParameters` was thrown away.

Without `modifier_rank`, a gather is read-only: on exit each rank drops the whole weight and keeps its old shard. With
`modifier_rank=0`, only rank 0's changes count. Nothing raises. Finding this means reading the weights, so it needs
`ZEROWATCH=deep`. Gathers made by TRL itself, which discards merged adapters on purpose, are not checked.

**Fix.** Pass `modifier_rank=0`, and make the change on rank 0 or on all ranks.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob

NAME_A_MODIFIER = "pass modifier_rank=0 to GatheredParameters"


def write_on(rank: int) -> str:
    return f"make the change on rank {rank}, the modifier_rank"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Write) and note.modifier_rank is None:
        what = "a weight was changed under GatheredParameters, and the change is thrown away"
        return EarlyWarning(note, what, NAME_A_MODIFIER)
    return None


CAUSE = Cause("lost-write", __doc__, foresee=foresee)
