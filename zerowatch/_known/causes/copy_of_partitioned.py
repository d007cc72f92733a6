"""A deep copy holds empty weights.

`copy.deepcopy` of a partitioned model copies the empty placeholders and none of DeepSpeed's shards. The copy, meant
as an EMA, a reference or a teacher, has weights with no elements, and nothing can gather them.

**Fix.** Copy inside `deepspeed.zero.GatheredParameters(list(model.parameters()))` on every rank, or before the model
is partitioned, or load the second model with `from_pretrained`.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

LOAD_INSTEAD = "load the second model with from_pretrained instead of copying it"
COPY_WHEN_GATHERED = (
    "make the copy inside deepspeed.zero.GatheredParameters(list(model.parameters())), on every rank; or "
    "build the second model anew"
)


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Copy):
        return EarlyWarning(note, "this deep copy holds empty weights", COPY_WHEN_GATHERED)
    return None


CAUSE = Cause(
    "copy-of-partitioned",
    __doc__,
    symptoms=("partitioned-weight", "param-status"),
    law=Law.WHOLE_WEIGHTS,
    foresee=foresee,
)
