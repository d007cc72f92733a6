"""Weights get gradients, and the optimizer does not have them."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._format.parts import UntrainedWeights
from zerowatch._known.warning import EarlyWarning, LiveJob

FIX = {
    "left-out": "build the optimizer once the model is complete, from model.parameters(); freeze what is not "
    "meant to learn",
    "unfrozen": "leave them trainable from the start, in a group whose learning rate is 0 until they are to learn",
}


def what(group: UntrainedWeights) -> str:
    return f"the optimizer does not train {group.described}"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.UnusedGradient):
        return EarlyWarning(note, what(note.groups[0]), FIX[note.groups[0].reason])
    return None
