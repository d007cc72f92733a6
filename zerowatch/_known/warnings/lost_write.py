"""A write under `GatheredParameters` was thrown away."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

NAME_A_MODIFIER = "pass modifier_rank=0 to GatheredParameters"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Write) and note.modifier_rank is None:
        what = "a weight was changed under GatheredParameters, and the change is thrown away"
        return EarlyWarning(note, what, NAME_A_MODIFIER)
    return None
