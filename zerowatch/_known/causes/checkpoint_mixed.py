"""A checkpoint's shards come from different steps.

Each rank reads only its own file, so DeepSpeed loads the mixture without a word. It comes from two jobs that write
one tag, a save that was cut off while it overwrote an older one, or a partial copy. zerowatch compares the
optimizer's step count in the shards, so it cannot tell for an optimizer that keeps none.

**Fix.** Resume from another checkpoint. Give each save a tag of its own. `zerowatch check FOLDER` tests one
beforehand.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

WHAT = "the checkpoint's shards come from different steps"
FIX = "resume from another checkpoint, after zerowatch check on it; let no two saves share a folder and a tag"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.OptimizerLoaded) or job.world == 1:
        return None
    # One rank gets past the first test for each count, and all but one of those fail the second.
    is_new_count = job.is_first_on_host(f"load-{note.index}-at-{note.optimizer_steps}")
    return EarlyWarning(note, WHAT, FIX) if is_new_count and not job.is_first_on_host(f"load-{note.index}") else None


CAUSE = Cause("checkpoint-mixed", __doc__, law=Law.WHOLE_CHECKPOINT, foresee=foresee)
