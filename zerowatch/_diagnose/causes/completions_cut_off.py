"""No completion ends by itself.

The rewards then judge unfinished answers. With `mask_truncated_completions`, no token counts at all. It is `info` at
first, and a warning after 100 steps, or when a job that masks them ends.

**Fix.** Raise `max_completion_length`. Check that the tokenizer's `eos_token` is the one that the model ends with.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._doubts import doubt_finding, has_lasted, open_doubts, span
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._known.warnings import completions_cut_off as known


def survey(case: Case) -> Iterator[Finding]:
    for doubt in open_doubts(case, "cut-off"):
        is_masked = bool(case.run.first.settings.trainer.get("mask_truncated_completions"))
        if not is_masked and open_doubts(case, "equal-rewards"):  # that finding tells of it
            return
        length = "" if doubt.value is None else f" of {doubt.value:.0f} tokens"
        evidence = [f"All of them reached the limit{length}, in all {counted(span(case, doubt), 'step')}."]
        if is_masked:
            evidence.append("mask_truncated_completions is on, so no token counts and nothing is learnt.")
        is_warning = has_lasted(case, doubt) if is_masked else doubt.is_lasting
        yield doubt_finding(case, doubt, known.WHAT, evidence, known.FIX, is_warning)


CAUSE = Cause(
    "completions-cut-off", __doc__, law=Law.LEARNS, survey=survey, is_fixed_in_code=False, needs_real_job=True
)
