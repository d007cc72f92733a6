"""What can be said when no rule knows the cause, and what the recording cannot show."""

from __future__ import annotations

import os

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure, headline
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.leads import best_fix, rank_leads
from zerowatch._diagnose.replay import moment_at
from zerowatch._diagnose.stalls import standstill
from zerowatch._diagnose.wording import at, rank_list, some
from zerowatch._recording.process import NEVER_ATTACHED
from zerowatch._recording.run import Run
from zerowatch._symptoms import SYMPTOMS


def describe_failure(failure: Failure) -> Finding:
    evidence = []
    if len(failure.ranks) > 1:
        evidence.append(f"Rank {failure.process.rank} raised it first, by the hosts' clocks.")
    if failure.frames and "library" in (frame := failure.frames[-1]):
        evidence.append(
            f"It was raised in {frame['library']}, {frame['name']} ({os.path.basename(frame['file'])}:{frame['line']})."
        )
    if failure.module:
        evidence.append(f"The innermost module at work was {failure.module}.")
    on_line = [tensor for frame, tensor in failure.tensors() if tensor["on_line"] and frame is failure.frames[-1]]
    if on_line:
        shown = (f"{t['name']} {t['shape']} {t['dtype']} on {t['device']}" for t in on_line[:4])
        evidence.append(f"Tensors on the failing line: {'; '.join(shown)}.")
    evidence += [f"It was raised while handling {headline(earlier)}" for earlier in failure.note["earlier"][-1:]]
    recent = [note for note in failure.swallowed(0) if note["step"] >= failure.origin["step"] - 1][-1:]
    evidence += [
        f"Shortly before, at step {note['step']}{at(note['site'])}, another exception was raised and caught: "
        f"{headline(note)}"
        for note in recent
        if all(note["message"] != earlier["message"] for earlier in failure.note["earlier"])
    ]
    if failure.symptom is None:
        evidence.append("It matches no failure that zerowatch knows.")
        return failure.finding(
            f"the job raised {failure.note['type']}",
            evidence=evidence,
            fix=f"start from the {'line above' if failure.site().frames else 'traceback'}; the cause is not known",
        )
    symptom = SYMPTOMS[failure.symptom]
    ranked = rank_leads(symptom, failure.sighting, failure.process.versions)
    evidence += [symptom.meaning, "The recording proves none of its known causes."]
    return failure.finding(
        symptom.summary,
        confidence="possible",
        evidence=evidence,
        candidates=[entry.as_json() for entry in ranked],
        fix=best_fix(ranked),
        wont_help=list(symptom.wont_help),
    )


def describe_stop(case: Case) -> list[Finding]:
    """A job that stopped or hangs with no rank to blame."""
    run, stalled = case.run, case.stalled
    cut_off = [failure for failure in case.failures if failure.is_consequence]
    aborted = (
        []
        if case.is_cancelled
        else [rank for rank in case.ranks_that("signalled") if not case.endings[rank].by_launcher]
    )
    stands = [standstill(run.ranks[rank]) for rank in (stalled or aborted)[:16]]
    if case.is_cancelled or not (
        cut_off or aborted or any(stand.is_communicating or stand.is_joining for stand in stands)
    ):
        return _describe_exit(case)
    hosts = list(dict.fromkeys(process.host for process in run.processes))
    unchecked = sorted(set(range(run.world)) - case.alignment.ranks)
    if unchecked:
        summary = "ranks waited for a rank whose recording is missing or incomplete"
        evidence = [f"Those that can be compared agree. Nothing can be said of {rank_list(unchecked)}."]
        fix = f"look at the host and console of {rank_list(unchecked)}, and give explain its folder too"
    elif any(stand.is_joining for stand in stands):
        summary = "ranks are waiting to form the process group"
        evidence = ["init_process_group has not returned."]
        fix = "check that every rank has started, and that MASTER_ADDR and MASTER_PORT can be reached from each host"
    else:
        summary = "all ranks issued the same collectives, and still one did not complete"
        evidence = [
            "No rank diverged, and none is known to have been busy elsewhere.",
            f"That leaves the network, a GPU or a driver as possible, on {some(hosts, 8)}.",
        ]
        fix = "check those hosts: dmesg for Xid errors, nccl-tests between them, and a run with NCCL_DEBUG=INFO"
    for stand in stands[:4]:
        for entry in (stand.incomplete_collectives or [])[:1]:
            evidence.append(
                f"Flight Recorder: rank {stand.process.rank} enqueued {entry.get('profiling_name')} "
                f"(number {entry.get('collective_seq_id')}), which has not completed."
            )
    is_live = bool(stalled) and not cut_off
    sites = [cut_off[0].site("the wait")] if cut_off else [Site.of("the wait", stand.site) for stand in stands[:1]]
    return [
        Finding(
            summary,
            symptom=case.collective_symptom,
            severity="warning" if is_live else "error",
            provisional=is_live,
            confidence="possible",
            ranks=sorted(run.ranks),
            step=run.first.stream.tail.step,
            sites=sites,
            error=cut_off[0].headline if cut_off else None,
            evidence=evidence,
            fix=fix,
        )
    ]


def _describe_exit(case: Case) -> list[Finding]:
    ranks = (
        [] if case.is_cancelled else [rank for rank in case.ranks_that("exited") if not case.endings[rank].by_launcher]
    )
    if not ranks:
        return []
    process = case.run.ranks[ranks[0]]
    return [
        Finding(
            f"the job exited with code {case.endings[ranks[0]].code}, and raised no exception",
            confidence="established" if case.run.launchers else "likely",  # only a launcher sees the real code
            ranks=ranks,
            step=process.stream.tail.step,
            phase=moment_at(process).label,
            fix=f"read what {rank_list(ranks)} printed last: the script, or a library, chose to exit",
        )
    ]


def describe_coverage(run: Run) -> list[str]:
    notes = []
    if run.missing:
        notes.append(f"no recording of {rank_list(run.missing)}: give explain the folders from every host")
    notes += [f"{folder} is too damaged to read" for folder in run.unreadable[:5]]
    ranks_by_problem: dict[str, list[int]] = {}
    for process in run.processes:
        problems = [f"the recording is not whole ({problem})" for problem in process.damage]
        problems += [
            f"the {note['name']} probe was off ({note['problem']})"
            for note in process.pinned("probe")
            if note["problem"]
        ]
        if process.is_lagging_copy and not process.is_running:
            problems.append("this is a copy that may lack the last few seconds")
        for problem in problems:
            ranks_by_problem.setdefault(problem, []).append(process.rank)
    notes += [f"{rank_list(ranks)}: {problem}" for problem, ranks in list(ranks_by_problem.items())[:10]]
    return notes


def describe_other_setup(case: Case) -> list[Finding]:
    """Says so if the job got under way, and not with ZeRO-3."""
    processes = case.run.processes
    stages = {note["stage"] for process in processes for note in process.pinned("engine")}
    is_under_way = stages or case.ranks_that("completed") or case.run.first.pinned("trainer")
    # Without an engine's note, only a whole recording shows that there was none.
    is_blind = any(p.damage or p.probe_problem("engine") not in (None, NEVER_ATTACHED) for p in processes)
    if (
        (is_blind and not stages)
        or 3 in stages
        or not is_under_way
        or any(process.pinned("register") for process in processes)
    ):
        return []
    what = f"DeepSpeed ran ZeRO stage {max(stages)}" if stages else "no DeepSpeed engine was built"
    evidence = ["The recording has trainer facts, collectives and exceptions, but no module traces."]
    return [Finding(f"no ZeRO-3 here: {what}", severity="info", evidence=evidence)]
