"""A reward is the same for every completion of a prompt."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob, is_lasting


def fix(doubt: notes.Doubt) -> str:
    otherwise = (
        "the model never writes a good one: give partial credit, use easier prompts, or allow longer completions"
    )
    if doubt.value is not None and doubt.value > 0:
        otherwise = "the prompts are too easy, or the model never does better: change them, or grade more finely"
    return (
        "call the reward function by hand on a good and a bad completion, and mend it if both score the same. "
        f"Otherwise {otherwise}"
    )


def what(doubt: notes.Doubt) -> str:
    names = " and ".join(doubt.names[:4]) or "the reward"
    if doubt.value is None:
        same = f"{names} gave every completion of a prompt the same reward"
    elif len(doubt.names) > 1:
        same = f"{names} gave every completion of a prompt the same reward, {doubt.value:.3g} on average"
    else:
        same = f"{names} gave every completion of a prompt the same reward, {doubt.value:.3g}"
    return f"{same}, so {'nothing is learnt' if doubt.what == 'equal-rewards' else 'it has taught nothing so far'}"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if is_lasting(note, "equal-rewards"):
        return EarlyWarning(note, what(note), fix(note), stops_strict_job=False)
    return None
