"""No completion ends by itself."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob, is_lasting

WHAT = "every completion is cut off at max_completion_length"
FIX = "raise max_completion_length; and check that the tokenizer's eos_token is the one that the model ends with"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, FIX, stops_strict_job=False) if is_lasting(note, "cut-off") else None
