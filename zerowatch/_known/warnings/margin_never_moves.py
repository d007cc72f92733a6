"""The margin between chosen and rejected answers stays at zero."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob, is_lasting

WHAT = "the margin between chosen and rejected stays at 0, so no preference is learnt"
FIX = (
    "check that chosen and rejected still differ after truncation to max_length, and that the reference model is not "
    "the policy itself; otherwise raise the learning rate"
)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, FIX, stops_strict_job=False) if is_lasting(note, "margin") else None
