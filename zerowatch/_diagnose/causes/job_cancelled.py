"""Every rank was told to stop from outside.

A time limit, a preemption, `scancel` and Ctrl-C all reach every rank, directly or through the launcher. The
tracebacks that follow are not faults. If the job was already hanging when it was cancelled, that is reported first.

**Fix.** Nothing in the job. Resume from the last checkpoint.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import duration, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.replay.moment import moment_at

FIX_THE_FAULT_FIRST = "fix the error above before you start it again: more time would not have helped"


def survey(case: Case) -> Iterator[Finding]:
    if not case.is_cancelled:
        return
    endings = case.endings.values()
    is_keyboard = any(ending.failure and ending.failure.note.type == "KeyboardInterrupt" for ending in endings)
    name = "SIGINT" if is_keyboard else next((e.signal_name for e in endings if e.how == "signalled"), "a signal")
    finished = case.ranks_that("completed")
    stopped = [rank for rank in case.endings if rank not in finished]
    moment = moment_at(case.run.ranks[stopped[0]])
    ran = max(process.last_seen for process in case.run.processes) - case.run.started
    evidence = [f"It had run for {duration(ran)}. A time limit, a preemption or Ctrl-C does this."]
    if finished:
        evidence.append(
            f"{rank_list(finished).capitalize()} exited with code 0, and {rank_list(stopped)} did not get that far."
        )
    yield Finding(
        f"the job was stopped from outside, by {name}",
        severity="info",
        ranks=sorted(case.endings),
        step=moment.step,
        phase=moment.label,
        evidence=evidence,
        fix="resume from the last checkpoint; if a time limit did it, ask for more time",
    )


CAUSE = Cause(
    "job-cancelled", __doc__, survey=survey, evidence="absence", is_about_all_ranks=True, is_fixed_in_code=False
)
