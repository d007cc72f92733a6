"""The loop does a part of the accumulation that the engine does too."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

STEP_EVERY_TIME = "call engine.step() after every backward, with no test around it: the engine knows when to update"


def loop_factor(note: notes.Updates) -> int | None:
    """The backward passes for each call of `step`, if one line makes them all and the engine accumulates too."""
    counts = set(note.backwards)
    if note.accumulation == 1 or not note.backward_site or len(note.backwards) < 2 or len(counts) > 1:
        return None
    factor, rest = divmod(counts.pop(), note.accumulation)
    return factor if factor > 1 and not rest and not note.has_trainer else None


def is_divided_twice(note: notes.Updates) -> bool:
    return note.loss_divisor == note.accumulation and not note.has_trainer


def about_batches(note: notes.Updates) -> str:
    return f"gradients are accumulated twice: each update covers {note.backwards[0]} batches, not {note.accumulation}"


def about_loss(note: notes.Updates) -> tuple[str, str]:
    return (
        f"the loss is divided by the accumulation twice, so gradients are {note.accumulation} times too small",
        f"do not divide the loss by {note.accumulation}: the engine's backward does that",
    )


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.Updates):
        return None
    if loop_factor(note) == note.accumulation:
        return EarlyWarning(note, about_batches(note), STEP_EVERY_TIME)
    return EarlyWarning(note, *about_loss(note), stops_strict_job=False) if is_divided_twice(note) else None
