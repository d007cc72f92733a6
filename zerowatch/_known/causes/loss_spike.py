"""The loss or the gradient norm leapt in one step.

A spike is a loss three times the highest of the last 50 steps, and higher by at least 1; or a norm ten times that
highest, and above 1. It is a warning if both leapt, or if it is far above every earlier step of the run, and `info`
otherwise. Below a loss of 0.25 one hard example can do it, so there only the norm makes it a warning.
Losses that touch or cross zero, as in RL, are not examined.

Each rank has its own loss, so a spike on some ranks comes from their batches. The norm is that of all ranks together.

**Fix.** Look at that rank's batch for that step. If every rank's loss leapt, lower the learning rate or clip the
gradients.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

LOOK_AT_THE_BATCH = (
    "look at that rank's examples for that step, and drop or mend them; gradient_clipping limits the harm"
)
STEADY_THE_STEPS = (
    "look at what changed at that step: the data, or the loss; otherwise lower the learning rate, or set "
    "gradient_clipping"
)


def what(spike: notes.Spike) -> str:
    if spike.is_in_loss:
        return f"the loss spiked from {spike.usual_loss:.3g} to {spike.loss:.3g}"
    return f"the gradient norm spiked from {spike.usual_norm:.3g} to {spike.grad_norm:.3g}"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.Spike) or not note.is_severe:
        return None
    advice = "see whether the loss comes back; zerowatch explain says whose batch it was"
    return EarlyWarning(note, what(note), advice, stops_strict_job=False, is_delayed=not note.is_in_loss)


CAUSE = Cause("loss-spike", __doc__, law=Law.LEARNS, foresee=foresee)
