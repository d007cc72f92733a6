"""A checkpoint's shards come from different steps."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

WHAT = "the checkpoint's shards come from different steps"
FIX = "resume from another checkpoint, which `zerowatch check FOLDER` can vet; and give each save a tag of its own"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.OptimizerLoaded) or job.world == 1:
        return None
    # One rank gets past the first test for each count, and all but one of those fail the second.
    is_new_count = job.is_first_on_host(f"load-{note.index}-at-{note.optimizer_steps}")
    return EarlyWarning(note, WHAT, FIX) if is_new_count and not job.is_first_on_host(f"load-{note.index}") else None
