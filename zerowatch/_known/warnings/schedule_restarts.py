"""A resumed run begins its learning-rate schedule again."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

WHAT = "after the resume, the learning-rate schedule began again"
FIX = (
    "pass the scheduler to deepspeed.initialize as lr_scheduler, and stop stepping it yourself; or save its "
    "state_dict with the checkpoint, and load that too"
)
_LEAP = 0.2  # a constant schedule may begin again unharmed


def rate_after(note: notes.Updates) -> float | None:
    """The first rate that has leapt from the saved one, under a scheduler that counts from 0."""
    resumed = note.resumed
    if not (resumed and resumed.step and resumed.learning_rate) or note.schedule_steps[0] not in (-1, 0):
        return None
    saved = resumed.learning_rate
    return next((rate for rate in note.rates[:2] if rate is not None and abs(rate - saved) > _LEAP * saved), None)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Updates) and not note.is_engines_schedule and rate_after(note) is not None:
        return EarlyWarning(note, WHAT, FIX)
    return None
