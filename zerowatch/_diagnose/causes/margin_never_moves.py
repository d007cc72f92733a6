"""The margin between chosen and rejected answers stays at zero.

The two answers may be the same after truncation, the reference may share the policy's weights, or the learning rate
may be too low to matter. A margin within 0.001 of zero from the first step is `info`. It is a warning after 100 steps,
or when a job ends whose margin was exactly 0 throughout.

**Fix.** Decode both answers of one row. Give the trainer a reference model of its own.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._doubts import doubt_finding, has_lasted, open_doubts, span
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._known.warnings import margin_never_moves as known


def survey(case: Case) -> Iterator[Finding]:
    for doubt in open_doubts(case, "margin"):
        is_exact = doubt.value == 0
        how = "exactly 0" if is_exact else "within 0.001 of 0"
        evidence = [f"The trainer logged rewards/margins as {how}, in all {counted(span(case, doubt), 'step')}."]
        is_warning = has_lasted(case, doubt) if is_exact else doubt.is_lasting
        yield doubt_finding(case, doubt, known.WHAT, evidence, known.FIX, is_warning)


CAUSE = Cause("margin-never-moves", __doc__, law=Law.LEARNS, survey=survey, is_fixed_in_code=False, needs_real_job=True)
