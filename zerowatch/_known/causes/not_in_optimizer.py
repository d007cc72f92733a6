"""Weights get gradients, and the optimizer does not have them.

They never change, and their whole gradients stay in memory. Either the optimizer was built before they were added, or
from a part of the model; or they were frozen when the engine was built. ZeRO-3 takes only the weights that are
trainable at that moment, so unfreezing later has no effect.

**Fix.** Build the optimizer last, from `model.parameters()`. To unfreeze later, leave the weights trainable and give
their group a learning rate of zero until then.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._format.parts import UntrainedWeights
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

WHY = {
    "left-out": "They were not among the optimizer's parameters when the engine was built.",
    "unfrozen": "They were frozen when the engine was built, and ZeRO-3's optimizer takes only what is trainable then.",
}
FIX = {
    "left-out": "build the optimizer after every change to the model, from model.parameters(); freeze what is not "
    "meant to learn",
    "unfrozen": "leave them trainable from the start, in a group whose learning rate is 0 until they are to learn",
}


def what(group: UntrainedWeights) -> str:
    return f"the optimizer does not train {group.described}"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.UnusedGradient):
        return EarlyWarning(note, what(note.groups[0]), FIX[note.groups[0].reason])
    return None


CAUSE = Cause("not-in-optimizer", __doc__, law=Law.LEARNS, foresee=foresee)
