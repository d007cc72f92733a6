"""A reward is the same for every completion of a prompt."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob, is_lasting

FIX = (
    "call the reward function by hand on a good and a bad completion, and mend it if both score the same. Otherwise "
    "the model never writes a good one: give partial credit, use easier prompts, or raise max_completion_length"
)


def what(doubt: notes.Doubt) -> str:
    names = " and ".join(doubt.names[:4]) or "the reward"
    if doubt.value is None:
        same = f"{names} gave every completion of a prompt the same reward"
    elif len(doubt.names) > 1:
        same = f"{names} gave every completion of a prompt the same reward, {doubt.value:.3g} on average"
    else:
        same = f"{names} gave every completion of a prompt the same reward, {doubt.value:.3g}"
    return f"{same}, so {'nothing is learnt' if doubt.what == 'equal-rewards' else 'it teaches nothing'}"


def is_never_earned(doubt: notes.Doubt) -> bool:
    """One of several functions may rightly give full marks throughout, as for a format that the model knows."""
    return doubt.value is None or doubt.value <= 0


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if is_lasting(note, "equal-rewards") or (is_lasting(note, "constant-reward") and is_never_earned(note)):
        return EarlyWarning(note, what(note), FIX, stops_strict_job=False)
    return None
