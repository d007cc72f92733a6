"""A reward is the same for every completion of a prompt.

GRPO and RLOO learn from the differences within a group of completions, so equal rewards give no gradient. The usual
reasons are a pattern that never matches, a conversational completion that is read as a string, and completions that
are cut off before their answer.

Sparse rewards are sound, so this counts only while it has held from the first step. It is `info` at first. It becomes a
warning after 100 steps, or when a job of at least five steps ends without one difference. One function among several
stays `info`, since a penalty may never be due.

**Fix.** Call the function by hand on a good and a bad completion. If it tells them apart, give partial credit, or use
easier prompts.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._doubts import doubt_finding, has_lasted, open_doubts, span
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._known.warnings import reward_never_varies as known


def survey(case: Case) -> Iterator[Finding]:
    for doubt in open_doubts(case, "equal-rewards"):
        evidence = [f"The trainer logged no spread within any group, in all {counted(span(case, doubt), 'step')}."]
        if open_doubts(case, "cut-off"):
            evidence.append("Every completion was also cut off at max_completion_length, so none could end its answer.")
        yield doubt_finding(case, doubt, known.what(doubt), evidence, known.fix(doubt), has_lasted(case, doubt))
        return
    for doubt in open_doubts(case, "constant-reward"):
        evidence = [f"The trainer logged no spread in it, in all {counted(span(case, doubt), 'step')}."]
        evidence.append("That is sound for a penalty that is never due, or a format that the model already keeps.")
        yield doubt_finding(case, doubt, known.what(doubt), evidence, known.fix(doubt), is_warning=False)


CAUSE = Cause(
    "reward-never-varies", __doc__, law=Law.LEARNS, survey=survey, is_fixed_in_code=False, needs_real_job=True
)
