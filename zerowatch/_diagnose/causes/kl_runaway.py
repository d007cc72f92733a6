"""The policy has run away from its reference.

In a sound job, the KL that GRPO logs for each token is usually far below 1. One that stays above 2 for three steps is
`info`, and after 20 it is a warning. One that comes back is not reported.

**Fix.** Lower the learning rate or raise `beta`, and resume from an earlier checkpoint.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._doubts import doubt_finding, open_doubts, span
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._known import thresholds
from zerowatch._known.warnings import kl_runaway as known


def survey(case: Case) -> Iterator[Finding]:
    for doubt in open_doubts(case, "kl"):
        settings = case.run.first.settings.trainer
        evidence = [f"It was above {thresholds.HIGH_KL} in every log of the last {counted(span(case, doubt), 'step')}."]
        if "beta" in settings:
            evidence.append(f"learning_rate is {settings.get('learning_rate')}, and beta is {settings['beta']}.")
        yield doubt_finding(case, doubt, known.what(doubt), evidence, known.FIX, doubt.is_lasting)


CAUSE = Cause("kl-runaway", __doc__, law=Law.LEARNS, survey=survey, is_fixed_in_code=False, needs_real_job=True)
