"""The learning rate stays at zero."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

WHAT = "the learning rate stays at zero, so the weights do not change"


def fix(streak: notes.Streak) -> str:
    if streak.is_from_start:
        return "pass the scheduler to deepspeed.initialize, or step it yourself; and check that its rate is not 0"
    return "give the schedule the whole number of optimizer steps, and step it once for each: DeepSpeed steps its own"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, fix(note)) if isinstance(note, notes.Streak) and note.what == "zero-rate" else None
