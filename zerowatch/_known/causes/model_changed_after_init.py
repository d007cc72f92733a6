"""A module or parameter was added or replaced after the engine was built.

An engine partitions, hooks and optimises what the model holds when `deepspeed.initialize` runs. A later adapter, a
new head or a resized embedding is unknown to it. Depending on the version, DeepSpeed then trips over the new weight,
or never trains it.

**Fix.** Make every change before the engine is built: under a Trainer, before `train()` or `evaluate()`.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

ATTACH_EARLIER = "attach every module before the engine is built"
CHANGE_EARLIER = "make that change before the engine is built"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.LateParameters):
        return None
    what = (
        f"{note.parameters[0]} joined the model after its engine was built, so ZeRO-3 and the optimizer do not know it"
    )
    return EarlyWarning(note, what, CHANGE_EARLIER)


CAUSE = Cause(
    "model-changed-after-init", __doc__, symptoms=("in-forward-attribute",), law=Law.HOOKED_MODEL, foresee=foresee
)
