"""A deep copy holds empty weights."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

COPY_WHEN_GATHERED = (
    "make the copy inside deepspeed.zero.GatheredParameters(list(model.parameters())), on every rank; or "
    "build the second model anew"
)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Copy):
        return EarlyWarning(note, "this deep copy holds empty weights", COPY_WHEN_GATHERED)
    return None
