"""Every label is masked, so the batches teach nothing.

A label of -100 does not count toward the loss. With none left the loss is 0 or NaN, which Trainer logs as 0. The
usual reasons are a length limit that cuts off each answer, and a response template or assistant mask that never
matches the tokens. Five such steps in a row on a rank are reported.

**Fix.** Decode the labels of one batch. Raise the length limit, or correct the template.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

WHAT = "every label is masked (-100), so the batches teach nothing"
FIX = (
    "decode the labels of one batch; raise the length limit if it cuts off the answers, or correct the response "
    "template or assistant mask that matches nothing"
)


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, FIX) if isinstance(note, notes.Streak) and note.what == "masked" else None


CAUSE = Cause("labels-masked", __doc__, law=Law.LEARNS, foresee=foresee)
