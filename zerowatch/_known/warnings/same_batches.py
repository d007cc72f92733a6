"""Ranks train on the same batches."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

FIX = (
    "give the loader a DistributedSampler, or pass it through accelerator.prepare. If the data is a stream or is "
    "random, split or seed it by the global rank"
)


def should_differ(note: notes.Batches) -> bool:
    return not note.is_model_parallel and 2 * note.distinct > note.steps


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.Batches) or job.world == 1 or not should_differ(note):
        return None
    if job.is_first_on_host(f"batches-{note.engine}-{note.digest}"):
        return None
    return EarlyWarning(note, "this rank and another read the same batches", FIX)
