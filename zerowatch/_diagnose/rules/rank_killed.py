"""Finds the cause `rank-killed` in a recording."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from zerowatch._diagnose.describe.host_memory import host_memory
from zerowatch._diagnose.endings.stacks import is_main_thread_current, stack_of
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.replay.moment import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import rank_killed as known


def survey(case: Case) -> Iterator[Finding]:
    if not case.killed:
        return
    rank = min(case.killed, key=lambda rank: case.endings[rank].time)
    process, ending = case.run.ranks[rank], case.endings[rank]
    ranks = [other for other in case.killed if case.endings[other].code == ending.code]
    moment = moment_at(process)
    module = process.names.module(moment.module)
    where = f"in {moment.label}" if moment.label else "outside any pass"
    if moment.module:
        where = f"in the {moment.direction} of {module}"
    evidence = [f"Its recording ends at step {moment.step}, {where}."]
    # An abort from the training thread itself is that thread's own, and faulthandler then marks it as current.
    is_from_watchdog = (
        ending.code == signal.SIGABRT and case.alignment.is_asynchronous and not is_main_thread_current(process)
    )
    if process.last(notes.Exit):
        evidence = ["Its script had finished, and the interpreter was shutting down."]
        fix = known.END_CLEANLY
    elif ending.code in (signal.SIGKILL, None):
        memory = host_memory(case, process)
        evidence += memory.evidence
        fix = memory.fix if memory.ran_out else known.find_the_killer(process.host)
    elif is_from_watchdog:
        evidence = [
            f"Its recording ends at step {moment.step}, before any collective had timed out.",
            "NCCL's watchdog aborts a rank at a CUDA error or a network error, wherever the host has got to.",
        ]
        fix = known.read_the_last_lines(rank_list(ranks))
    elif ending.code in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        fix = known.CHECK_NATIVE_CODE
    else:
        fix = known.find_the_sender_of(ending.signal_name, process.host)
    stack = stack_of(process)
    site = stack.site if stack.frames else process.names.site(moment.site)
    how = f"died of {ending.signal_name}" if ending.code else "vanished: killed, or its host went down"
    is_sigkill = ending.code == signal.SIGKILL
    yield Finding(
        f"{rank_list(ranks)} {how}",
        symptom="sigkill" if is_sigkill else None,
        confidence="established" if ending.code else "likely",
        ranks=ranks,
        step=moment.step,
        phase=moment.label,
        model=process.names.model(module.model),
        modules=[module.name] if module.name and not is_from_watchdog else [],
        sites=[] if is_from_watchdog else [Site.of("where it was", site)],
        evidence=evidence,
        fix=fix,
        wont_help=[known.GPU_MEMORY_WONT_HELP] if is_sigkill else [],
    )


RULE = Rule(known.CAUSE, survey=survey, precedence=3)
