"""Ranks train on the same batches.

Their gradients are equal, so the extra ranks add nothing and the real batch is smaller than configured. zerowatch
compares the hashes of the first eight steps. It says nothing where one batch is repeated on purpose, or where ranks
exchange activations, as in sequence, tensor or pipeline parallelism. The live warning needs two such ranks on one
host.

**Fix.** Use a `DistributedSampler`, pass the loader through `accelerator.prepare`, or split a stream with
`split_dataset_by_node`.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

FIX = (
    "give the loader a DistributedSampler, or pass it through accelerator.prepare; split a stream, and seed what is "
    "random, by the global rank"
)


def should_differ(note: notes.Batches) -> bool:
    return not note.is_model_parallel and 2 * note.distinct > note.steps


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.Batches) or job.world == 1 or not should_differ(note):
        return None
    if job.is_first_on_host(f"batches-{note.engine}-{note.digest}"):
        return None
    return EarlyWarning(note, "this rank and another read the same batches", FIX)


CAUSE = Cause("same-batches", __doc__, law=Law.LEARNS, foresee=foresee)
