"""The policy has run away from its reference."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob, is_lasting

FIX = "lower the learning rate or raise beta, and resume from a checkpoint before that"


def what(doubt: notes.Doubt) -> str:
    return f"the policy has run away from its reference: the KL is {doubt.value:.3g} a token"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, what(note), FIX, stops_strict_job=False) if is_lasting(note, "kl") else None
