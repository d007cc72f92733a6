"""Every label is masked, so the batches teach nothing."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

WHAT = "every label is masked (-100), so the batches teach nothing"
FIX = (
    "decode the labels of one batch; raise the length limit if it cuts off the answers, or correct the response "
    "template or assistant mask that matches nothing"
)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, FIX) if isinstance(note, notes.Streak) and note.what == "masked" else None
