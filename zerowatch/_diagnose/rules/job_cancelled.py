"""Every rank was told to stop from outside.

A time limit, a preemption, `scancel` and Ctrl-C all reach every rank, directly or through the launcher. The
tracebacks that follow are not faults. If the job was already hanging when it was cancelled, that is reported first.

**Fix.** Nothing in the job. Resume from the last checkpoint.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.replay import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import duration


def survey(case: Case) -> Iterator[Finding]:
    if not case.is_cancelled:
        return
    endings = case.endings.values()
    is_keyboard = any(ending.failure and ending.failure.note["type"] == "KeyboardInterrupt" for ending in endings)
    name = "SIGINT" if is_keyboard else next((e.signal_name for e in endings if e.how == "signalled"), "a signal")
    moment = moment_at(case.run.first)
    ran = max(process.last_seen for process in case.run.processes) - case.run.started
    yield Finding(
        f"the job was stopped from outside, by {name}",
        severity="info",
        ranks=sorted(case.endings),
        step=moment.step,
        phase=moment.label,
        evidence=[f"It had run for {duration(ran)}. A time limit, a preemption or Ctrl-C does this."],
        fix="resume from the last checkpoint; if a time limit did it, ask for more time",
    )


RULE = Rule("job-cancelled", __doc__, survey=survey, evidence="absence", is_about_all_ranks=True)
