"""A module or parameter was added or replaced after the engine was built."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

CHANGE_EARLIER = "make that change before the engine is built"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.LateParameters):
        return None
    what = (
        f"{note.parameters[0]} joined the model after its engine was built, so ZeRO-3 and the optimizer do not know it"
    )
    return EarlyWarning(note, what, CHANGE_EARLIER)
