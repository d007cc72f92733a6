"""The evaluation loss is NaN or infinite."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob, is_lasting

FIX = (
    "drop the evaluation rows whose labels are all masked (-100), or raise the length limit that cuts off their "
    "answers; if there are none, look for an overflow in the loss"
)


def what(doubt: notes.Doubt) -> str:
    return f"{doubt.names[0]} is {doubt.value}"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    spoilt = job.latest.get(notes.NotFinite)
    if isinstance(spoilt, notes.NotFinite) and spoilt.is_applied:
        return None
    return EarlyWarning(note, what(note), FIX, stops_strict_job=False) if is_lasting(note, "evaluation-loss") else None
