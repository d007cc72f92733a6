"""The loss or the gradient norm leapt in one step."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob


def what(spike: notes.Spike) -> str:
    if spike.is_in_loss:
        return f"the loss spiked from {spike.usual_loss:.3g} to {spike.loss:.3g}"
    return f"the gradient norm spiked from {spike.usual_norm:.3g} to {spike.grad_norm:.3g}"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.Spike) or not note.is_severe:
        return None
    advice = "see whether the loss comes back; zerowatch explain says whose batch it was"
    return EarlyWarning(note, what(note), advice, stops_strict_job=False, is_delayed=not note.is_in_loss)
