"""A job that stopped or hangs with no rank to blame."""

from __future__ import annotations

from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.endings.stacks import Stack, flight_recorder_advice, stack_of
from zerowatch._diagnose.model.replay.moment import moment_at

_MOST_STACKS = 16
_NETWORK_FIX = "check those hosts: dmesg for Xid errors, nccl-tests between them, and a run with NCCL_DEBUG=INFO"


def _story(case: Case, stacks: list[Stack]) -> tuple[str, list[str], str]:
    """The summary, the evidence and the fix."""
    run = case.run
    hosts = some(list(dict.fromkeys(process.host for process in run.processes)), 8)
    unchecked = sorted(set(range(run.world)) - case.alignment.ranks)
    if case.joining and run.missing:
        return (
            f"ranks are waiting for {rank_list(run.missing)} to start",
            ["They have not got past forming the process group. A rank records only once it has imported torch."],
            f"see what {rank_list(run.missing)} is doing; if it has started, give explain its host's folder too",
        )
    if unchecked:
        return (
            "ranks waited for a rank whose recording is missing or incomplete",
            [f"Those that can be compared agree. Nothing can be said of {rank_list(unchecked)}."],
            f"look at the host and console of {rank_list(unchecked)}, and give explain its folder too",
        )
    if case.joining:
        return (
            "ranks are waiting to form the process group",
            ["The call that forms it has not returned, and no rank is known to be busy elsewhere."],
            "check that every rank has started, and that MASTER_ADDR and MASTER_PORT can be reached from each host",
        )
    is_proved = bool(case.timed_out or case.failures) or any(stack.is_communicating for stack in stacks)
    if not is_proved and any(stack.is_leaving for stack in stacks):
        return (
            "ranks have finished their work, and hang in destroy_process_group",
            ["They issued the same collectives. The call waits for the rank's own GPU, and for the other ranks."],
            "call torch.cuda.synchronize() and a barrier before it, on every rank, and destroy groups in one order",
        )
    if not is_proved:
        return (
            "ranks are waiting for their GPUs",
            [
                "They issued the same collectives. Their stacks do not show whether a kernel is long, does not end, "
                "or is a collective that cannot complete.",
                *flight_recorder_advice(stacks[0]),
            ],
            "see with nvidia-smi whether the GPUs are working; a run with CUDA_LAUNCH_BLOCKING=1 shows the kernel",
        )
    return (
        "all ranks issued the same collectives, and still one did not complete",
        [
            "No rank diverged, and none is known to have been busy elsewhere.",
            f"That leaves the network, a GPU or a driver as possible, on {hosts}.",
        ],
        _NETWORK_FIX,
    )


def _incomplete(stacks: list[Stack]) -> list[str]:
    evidence = []
    for stack in stacks[:4]:
        if incomplete := stack.incomplete_collectives:
            evidence.append(
                f"Flight Recorder: rank {stack.process.rank} enqueued {incomplete[0].name} "
                f"(number {incomplete[0].sequence}), which has not completed."
            )
    return evidence


def _interrupted(case: Case) -> tuple[list[Failure], list[int]]:
    if case.is_cancelled:
        return [], []
    aborted = [rank for rank in case.ranks_that("signalled") if not case.endings[rank].by_launcher]
    return [failure for failure in case.failures if failure.is_consequence], aborted


def describe_stop(case: Case) -> list[Finding]:
    run = case.run
    cut_off, aborted = _interrupted(case)
    stacks = [stack_of(run.ranks[rank]) for rank in (case.hung or aborted)[:_MOST_STACKS]]
    is_stuck = any(stack.is_waiting or stack.is_joining or stack.is_leaving for stack in stacks)
    if not (cut_off or aborted or is_stuck):
        return _describe_exit(case)
    is_live = bool(case.stalled) and not cut_off and not aborted
    if is_live and len(case.stalled) < len(case.ranks_that("running")):
        return []  # the others are still at work
    summary, evidence, fix = _story(case, stacks)
    evidence += _incomplete(stacks)
    site = cut_off[0].site("the wait") if cut_off else Site.of("the wait", stacks[0].site)
    return [
        Finding(
            summary,
            symptom=case.collective_symptom,
            severity="warning" if is_live else "error",
            provisional=is_live,
            confidence="possible",
            ranks=sorted(run.ranks),
            step=run.first.stream.tail.step,
            sites=[site],
            error=cut_off[0].headline if cut_off else None,
            evidence=evidence,
            fix=fix,
        )
    ]


def _describe_exit(case: Case) -> list[Finding]:
    ranks = [rank for rank in case.ranks_that("exited") if not case.endings[rank].by_launcher]
    if case.is_cancelled or not ranks:
        return []
    process = case.run.ranks[ranks[0]]
    is_whole = not process.damage
    summary = f"the job exited with code {case.endings[ranks[0]].code}"
    if is_whole:
        summary += ", and raised no exception"
    return [
        Finding(
            summary,
            confidence="established" if case.run.launchers and is_whole else "likely",
            ranks=ranks,
            step=process.stream.tail.step,
            phase=moment_at(process).label,
            fix=f"read what {rank_list(ranks)} printed last: the script, or a library, chose to exit",
        )
    ]


def describe_endings(case: Case) -> list[Finding]:
    """The last resort, so that no job that ended badly goes without a verdict."""
    ranks = case.ranks_that("raised", "exited", "signalled")
    if not ranks:
        return []
    alike: dict[str, list[int]] = {}
    for rank, ending in case.endings.items():
        alike.setdefault(ending.description, []).append(rank)
    process = case.run.ranks[ranks[0]]
    return [
        Finding(
            f"{rank_list(ranks)} did not finish, and the recording does not show why",
            confidence="possible",
            ranks=ranks,
            step=process.stream.tail.step,
            phase=moment_at(process).label,
            evidence=[f"{rank_list(group).capitalize()} {how}." for how, group in alike.items()],
            fix="read the last lines of the job's output, and ask the scheduler why the job ended",
        )
    ]
