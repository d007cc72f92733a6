"""Finds the cause `job-cancelled` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import duration, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.replay.moment import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import job_cancelled as known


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
        fix=known.RESUME,
    )


RULE = Rule(known.CAUSE, survey=survey, evidence="absence", is_about_all_ranks=True)
