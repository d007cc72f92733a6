"""The loss goes up, and stays up."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.advice import Advice, Change
from zerowatch._known.warning import EarlyWarning, LiveJob

_HIGH_RATE = 1e-3


def fix(rate: float | None) -> Advice:
    if rate is None or rate <= _HIGH_RATE:
        now = "" if rate is None else f" (it reached {rate:.3g})"
        return Advice(f"lower the learning rate{now} or warm it up; and check the loss's sign, and the later data")
    return Advice(
        f"lower the learning rate from {rate:.3g}. Fine-tuning usually takes about 2e-5, or 2e-4 with LoRA",
        Change("trainer", "learning_rate", 2e-5),
    )


def what(rise: notes.Rise) -> str:
    return f"the loss diverged, from {rise.first_loss:.3g} to {rise.loss:.3g}"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Rise):
        return EarlyWarning(note, what(note), fix(note.learning_rate), stops_strict_job=False)
    return None
