"""An adapter was merged into weights that were partitioned."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

WHAT = "the adapter was merged into empty weights, so the merge changed nothing"
FIX = (
    "merge inside deepspeed.zero.GatheredParameters(list(model.parameters()), modifier_rank=0); or save the adapter, "
    "and merge it in a process without DeepSpeed"
)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, FIX) if isinstance(note, notes.EmptyMerge) else None
