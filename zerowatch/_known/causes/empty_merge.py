"""An adapter was merged into weights that were partitioned.

Outside a gather the base weights and the adapter are both empty, so PEFT adds nothing to nothing, and raises no
error. `merge_and_unload` then throws the adapter away.

**Fix.** Save the adapter, and merge it in a process without DeepSpeed. Or merge inside
`GatheredParameters(list(model.parameters()), modifier_rank=0)`.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

WHAT = "the adapter was merged into empty weights, so the merge changed nothing"
FIX = (
    "merge inside deepspeed.zero.GatheredParameters(list(model.parameters()), modifier_rank=0); or save the adapter, "
    "and merge it in a process without DeepSpeed"
)


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, FIX) if isinstance(note, notes.EmptyMerge) else None


CAUSE = Cause("empty-merge", __doc__, law=Law.WHOLE_WEIGHTS, foresee=foresee)
