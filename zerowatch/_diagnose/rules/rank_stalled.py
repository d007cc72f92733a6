"""One rank is stuck outside a collective, and the others wait for it.

The ranks agree so far, and one has simply not arrived. It is reading data, calling a reward service, writing a file
or holding a lock. The timeout, when it comes, is raised on the ranks that wait.

While the job lives this is a provisional note, because the rank may only be slow. It is withdrawn if progress
resumes.

**Fix.** Look at the line where that rank stands, and give that call a timeout. If it is rightly slow, raise the
process group's timeout, and `ZEROWATCH_STALL` with it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from zerowatch._diagnose.actions import describe_collective
from zerowatch._diagnose.case import Case
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.replay import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.stalls import Standstill, open_stall, standstill
from zerowatch._diagnose.waiting import late_arrivals
from zerowatch._diagnose.wording import at, duration, rank_list


def _has_given_up(case: Case, rank: int) -> bool:
    """Whether a waiting rank waited long: it stalled, timed out, or was aborted by NCCL's watchdog."""
    ending, process = case.endings[rank], case.run.ranks[rank]
    if ending.failure and ending.failure.symptom == "collective-timeout":
        return True
    return bool(open_stall(process)) or (
        ending.how == "signalled" and not ending.by_launcher and process.status.get("idle", 0) >= 5
    )


def _suspects(case: Case) -> list[Standstill]:
    alignment, run = case.alignment, case.run
    if any(_has_given_up(case, rank) for rank in alignment.pending):
        ranks = [rank for rank in alignment.awaited if case.endings[rank].how != "completed"]
    elif (
        not alignment.pending
        and len(case.stalled) == len(alignment.ranks) == run.world
        and any(p.pinned("engine") or p.pinned("trainer") for p in run.processes)
    ):
        ranks = case.stalled  # all are stuck, and none on another
    else:
        return []
    stands = [standstill(run.ranks[rank]) for rank in ranks]
    # A copy that lags shows an old position. It is current only if its heartbeat says that nothing has moved.
    stands = [stand for stand in stands if not stand.process.is_lagging_copy or stand.idle >= 5]
    is_anyone_communicating = any(stand.is_communicating for stand in stands)
    return [] if is_anyone_communicating and not alignment.pending else [s for s in stands if not s.is_communicating]


def _came_too_late(case: Case) -> Iterator[Finding]:
    timed_out = next((failure for failure in case.failures if failure.symptom == "collective-timeout"), None)
    for rank, seconds, position in late_arrivals(case.run, case.alignment)[:1] if timed_out else ():
        assert timed_out is not None
        process = case.run.ranks[rank]
        moment = moment_at(process, position)
        yield Finding(
            f"rank {rank} came too late for a collective",
            symptom="collective-timeout",
            confidence="likely",
            ranks=[rank],
            step=moment.step,
            phase=moment.label,
            sites=[Site.of("where it went on", process.names.site(moment.site))],
            error=timed_out.headline,
            evidence=[
                f"The ranks agree, but rank {rank} arrived {duration(seconds)} after the others, which had "
                "given up by then."
            ],
            fix="find what that rank did just before this line; if it is rightly slow, raise the process "
            "group's timeout",
        )


def survey(case: Case) -> Iterator[Finding]:
    if case.is_fork_recent or case.killed or case.own_failures:
        return
    stands = _suspects(case)
    if not stands:
        yield from _came_too_late(case)
        return
    stand, ranks, pending = stands[0], [stand.process.rank for stand in stands], case.alignment.pending
    process, is_live = stand.process, not case.ranks_that("raised", "signalled", "exited")
    moment = moment_at(process)
    evidence = [f"Rank {process.rank} {'has made' if is_live else 'made'} no progress for {duration(stand.idle)}."]
    if stand.idle < 2:
        evidence = [f"Rank {process.rank} {'is' if is_live else 'was'} busy with work of its own."]
    if stand.frames:
        frame = stand.frames[0]
        evidence.append(
            f"It {'stands' if is_live else 'stood'} in {frame.get('name', frame['function'])} "
            f"({os.path.basename(frame['file'])}:{frame['line']})."
        )
    for entry in list(pending.values())[:1]:
        site = entry.process.names.site(moment_at(entry.process, entry.position).site)
        evidence.append(
            f"Waiting for it: {rank_list(pending)}, in the {describe_collective(entry.process, entry.code)}{at(site)}."
        )
    may_wait_for_gpu = case.alignment.is_asynchronous and not (stand.frames and stand.is_surely_on_the_host)
    if may_wait_for_gpu:
        evidence.append("It could also be waiting for its GPU. With TORCH_FR_BUFFER_SIZE=2000, zerowatch can tell.")
    if is_live:
        evidence.append("It may only be slow. This is withdrawn if the job goes on.")
    module = process.names.module(moment.module)
    yield Finding(
        f"{rank_list(ranks)} {'stopped' if not is_live else 'has stopped' if len(ranks) == 1 else 'have stopped'} "
        "outside a collective",
        symptom=case.collective_symptom if pending else None,
        severity="warning" if is_live else "error",
        provisional=is_live,
        confidence="possible" if may_wait_for_gpu else "established" if stand.frames and not is_live else "likely",
        ranks=ranks,
        step=moment.step,
        phase=moment.label,
        modules=[module.name] if module.name else [],
        sites=[Site.of("where it stands", stand.site if stand.frames else process.names.site(moment.site))],
        evidence=evidence,
        fix="find why that call does not return, and give it a timeout; if it is rightly slow, raise the process "
        "group's timeout",
        wont_help=["looking at the ranks that time out: they only wait"] * bool(pending),
    )


RULE = Rule("rank-stalled", __doc__, ("collective-timeout",), survey=survey, precedence=4)
