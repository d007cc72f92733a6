"""One rank is stuck outside a collective, and the others wait for it.

The ranks agree so far, and one has simply not arrived. It is reading data, calling a reward service, writing a file
or holding a lock, or it has yet to join the process group. The timeout, when it comes, ends the ranks that wait: on
NCCL with SIGABRT, sometimes after an error about data that never arrived. The stuck rank is stopped after them.

While the job lives this is a provisional note, because the rank may only be slow. It is withdrawn if progress
resumes.

**Fix.** Look at the line where that rank stands, and give that call a timeout. If it is just slow, raise the
timeout of the process group that the finding names, and `ZEROWATCH_STALL` with it. `ddp_timeout` reaches only the
default group: DeepSpeed's copy of it has torch's default, which is 10 minutes on NCCL.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Confidence, Finding, Site
from zerowatch._diagnose.findings.wording import at, duration, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.stacks import Stack, flight_recorder_advice, stack_of
from zerowatch._diagnose.model.endings.timeouts import describe_timeout, group_of
from zerowatch._diagnose.model.ranks.waiting import late_arrivals
from zerowatch._diagnose.model.replay.actions import Action, describe_collective
from zerowatch._diagnose.model.replay.moment import moment_at
from zerowatch._format import notes
from zerowatch._read.process import Process

_ALSO_THE_GPU = "It could also be waiting for its GPU."
FIND_THE_CALL = "find why that call does not return, and give it a timeout"


def _find_the_kernel(rank: int) -> str:
    return f"find the kernel that does not end on rank {rank}: a run with CUDA_LAUNCH_BLOCKING=1 stands in it"


def _find_the_delay(raising_the_timeout: str) -> str:
    return f"find what that rank did just before this line; if it is just slow, {raising_the_timeout}"


def _has_given_up(case: Case, rank: int) -> bool:
    """Whether a waiting rank waited long: it stalled, timed out, or was still waiting when the job was stopped."""
    ending = case.endings[rank]
    was_stopped = ending.how in ("signalled", "vanished") and not ending.by_launcher
    return rank in case.timed_out or rank in case.hung or (was_stopped and case.wait(rank).is_long)


def _awaited(case: Case) -> list[int]:
    alignment = case.alignment
    run = case.run
    if any(_has_given_up(case, rank) for rank in alignment.pending):
        return alignment.awaited
    if alignment.pending:  # the others came to wait only later, or have run ahead
        return [rank for rank in alignment.awaited if rank in case.hung]
    if case.joining:
        return [rank for rank in sorted(alignment.ranks) if rank not in case.joining]
    is_under_way = any(process.pinned(notes.Engine) or process.pinned(notes.Trainer) for process in run.processes)
    return case.hung if is_under_way and len(case.hung) == len(alignment.ranks) == run.world else []


def _suspects(case: Case) -> list[Stack]:
    ranks = [rank for rank in _awaited(case) if case.endings[rank].how != "completed" and rank not in case.timed_out]
    stacks = [stack_of(case.run.ranks[rank]) for rank in ranks]
    # A copy that lags shows an old position. It is current only if its heartbeat says that nothing has moved.
    stacks = [stack for stack in stacks if not stack.process.is_lagging_copy or stack.idle >= 5]
    if case.alignment.pending or case.joining:
        return [stack for stack in stacks if not (stack.is_communicating or stack.is_joining or stack.is_leaving)]
    # All are stuck. That is their own doing only if none of them waits for anything.
    return [] if any(stack.is_waiting or stack.is_leaving for stack in stacks) else stacks


def _timeout(case: Case) -> tuple[str | None, str]:
    has_trainer = bool(case.ranks_with(notes.TrainCall))
    entry = next(iter(case.alignment.pending.values()), None)
    if entry is None:
        return describe_timeout("default", None, has_trainer)
    return _timeout_of(entry.process, entry.lane, has_trainer)


def _timeout_of(process: Process, lane: str | None, has_trainer: bool) -> tuple[str | None, str]:
    group = group_of(process, lane)
    if group is None:
        return describe_timeout(None, None, has_trainer)
    return describe_timeout(group.owner, group.timeout, has_trainer)


def _came_too_late(case: Case) -> Iterator[Finding]:
    timed_out = next((failure for failure in case.failures if failure.symptom == "collective-timeout"), None)
    if timed_out is None or not (arrivals := late_arrivals(case.run, case.alignment)):
        return
    rank, seconds, position = arrivals[0]
    process = case.run.ranks[rank]
    moment = moment_at(process, position)
    call = Action(moment, int(process.ring_events().between(position, position + 1)[0])).call
    _, raising = _timeout_of(process, call.lane if call else None, bool(process.pinned(notes.TrainCall)))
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
            f"The ranks agree, but rank {rank} arrived {duration(seconds)} after the others, which had given up "
            "by then."
        ],
        fix=_find_the_delay(raising),
    )


def _evidence(case: Case, stack: Stack, is_live: bool) -> list[str]:
    rank = stack.process.rank
    pending = case.alignment.pending
    evidence = [f"Rank {rank} {'has made' if is_live else 'made'} no progress for {duration(stack.idle)}."]
    if stack.idle < 2:
        evidence = [f"Rank {rank} {'is' if is_live else 'was'} busy with work of its own."]
    if stack.frames and stack.frames[0].library:
        frame = stack.frames[0]
        evidence.append(
            f"It {'is' if is_live else 'was'} inside {frame.name or frame.function} "
            f"({os.path.basename(frame.file)}:{frame.line})."
        )
    if pending:
        entry = next(iter(pending.values()))
        site = Action(moment_at(entry.process, entry.position), entry.code).site
        evidence.append(
            f"That holds up {rank_list(pending)}, in the {describe_collective(entry.process, entry.code)}{at(site)}."
        )
    elif case.joining:
        evidence.append(f"Waiting for it to join their process group: {rank_list(case.joining)}.")
    if sentence := _timeout(case)[0]:
        evidence.append(sentence)
    return evidence


def _was_aborted_early(case: Case) -> bool:
    return any(case.wait(rank).ended_early for rank in case.timed_out) and case.alignment.is_asynchronous


def _weigh(case: Case, stack: Stack, is_live: bool) -> tuple[list[str], Confidence, str]:
    process = stack.process
    evidence = _evidence(case, stack, is_live)
    confidence: Confidence = "established" if stack.frames and not is_live else "likely"
    fix = FIND_THE_CALL
    # Before its first collective a rank has nothing of the kind on its GPU to wait for.
    may_wait_for_gpu = case.alignment.is_asynchronous and not case.joining and not stack.is_surely_on_the_host
    if stack.is_synchronising:
        evidence.append("It waits for its own GPU, and the others have issued every collective that it has.")
        fix = _find_the_kernel(process.rank)
        confidence = "likely"
    if may_wait_for_gpu and stack.incomplete_collectives is None:
        doubt = "One of those may be what holds the GPU up." if stack.is_synchronising else _ALSO_THE_GPU
        evidence.append(" ".join([doubt, *flight_recorder_advice(stack)]))
        confidence = "possible"
    # A rank that was aborted early may have met a fault of its own, while this one was merely behind.
    if _was_aborted_early(case) and process.rank not in case.hung:
        confidence = "possible"
    if is_live:
        evidence.append("The rank may only be slow. If the job goes on, this note is withdrawn.")
    elif not (case.timed_out or case.hung):
        evidence.append("The job was stopped before that counted as a stall, so it may only have been slow.")
        confidence = "possible"
    return evidence, confidence, fix


def survey(case: Case) -> Iterator[Finding]:
    if case.is_divergence_recent or case.killed or case.own_failures:
        return
    stacks = _suspects(case)
    if not stacks:
        yield from _came_too_late(case)
        return
    stack = stacks[0]
    ranks = [stack.process.rank for stack in stacks]
    process = stack.process
    is_awaited = bool(case.alignment.pending or case.joining)
    is_live = not case.ranks_that("raised", "signalled", "exited", "vanished")
    evidence, confidence, fix = _weigh(case, stack, is_live)
    moment = moment_at(process)
    module = process.names.module(moment.module)
    verb = "stopped"
    if is_live:
        verb = "has stopped" if len(ranks) == 1 else "have stopped"
    yield Finding(
        f"{rank_list(ranks)} {verb} outside a collective",
        symptom=case.collective_symptom if is_awaited else None,
        severity="warning" if is_live else "error",
        provisional=is_live,
        confidence=confidence,
        ranks=ranks,
        step=moment.step,
        phase=moment.label,
        modules=[module.name] if module.name and not stack.is_synchronising else [],
        sites=[Site.of("where it has stopped", stack.site if stack.frames else process.names.site(moment.site))],
        evidence=evidence,
        fix=f"{fix}; if it is just slow, {_timeout(case)[1] if is_awaited else 'raise ZEROWATCH_STALL'}",
        wont_help=["looking at the ranks that time out: they only wait"]
        if is_awaited and not _was_aborted_early(case)
        else [],
    )


CAUSE = Cause(
    "rank-stalled", __doc__, symptoms=("collective-timeout",), survey=survey, evidence="absence", is_fixed_in_code=False
)
