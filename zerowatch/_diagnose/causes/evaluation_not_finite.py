"""The evaluation loss is NaN or infinite.

One batch with no label that counts is enough: its mean is 0/0, and that spoils the mean of all. Early stopping and
`load_best_model_at_end` then have nothing to compare.

**Fix.** Drop the evaluation rows whose labels are all masked, or raise the length limit.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._doubts import doubt_finding, latest_doubts
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import evaluation_not_finite as known


def survey(case: Case) -> Iterator[Finding]:
    if case.ranks_with(notes.NotFinite, lambda note: note.is_applied):  # the weights are spoilt, which says more
        return
    for doubt in latest_doubts(case, "evaluation-loss")[:1]:
        evidence = ["No NaN was seen to reach the weights, so it comes from the evaluation's own batches."]
        if doubt.has_ended:
            evidence.append(f"It was finite again after {counted(doubt.step, 'step')}.")
        finding = doubt_finding(case, doubt, known.what(doubt), evidence, known.FIX, not doubt.has_ended)
        finding.step = min(note.step for note in case.run.first.pinned(notes.Doubt) if note.names == doubt.names)
        finding.phase = "evaluate"
        finding.start = None
        yield finding


CAUSE = Cause("evaluation-not-finite", __doc__, law=Law.LEARNS, survey=survey, is_fixed_in_code=False)
