"""One rank died of a signal.

`exitcode: -9` is SIGKILL, which leaves no traceback. It nearly always comes from the kernel's out-of-memory killer,
and is about *host* memory, not the GPU's: CPU offload, loading a checkpoint on every rank and DataLoader workers all
use it. zerowatch keeps a history of host and cgroup memory, and the kernel's count of such kills, so it can say
whether that is what happened. SIGSEGV and SIGABRT come from native code.

**Fix.** For memory: offload less or to NVMe, use fewer workers, or ask the scheduler for more. Otherwise find the
sender in `dmesg` or the scheduler's log.
"""

from __future__ import annotations

import signal
from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.host_memory import MEMORY_FIX, host_memory
from zerowatch._diagnose.replay import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.stalls import is_main_thread_current, standstill
from zerowatch._diagnose.wording import rank_list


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
    if process.last("exit"):
        evidence = ["Its script had finished, and the interpreter was shutting down."]
        fix = "end the script with a barrier and torch.distributed.destroy_process_group()"
    elif ending.code in (signal.SIGKILL, None):
        memory = host_memory(case, process)
        evidence += memory.evidence
        fix = (
            MEMORY_FIX
            if memory.ran_out
            else (
                "memory was not seen to run out, so look for the sender in dmesg and the scheduler's log on "
                f"{process.host}; "
                "one large allocation can also outrun the heartbeat"
            )
        )
    elif is_from_watchdog:
        evidence = [
            f"Its recording ends at step {moment.step}, before any collective had timed out.",
            "NCCL's watchdog aborts a rank at a CUDA error or a network error, wherever the host has got to.",
        ]
        fix = (
            f"read what {rank_list(ranks)} printed last; after `CUDA error`, run again with CUDA_LAUNCH_BLOCKING=1, "
            "and after `NCCL error`, with NCCL_DEBUG=INFO"
        )
    elif ending.code in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        fix = (
            "native code crashed: read what this rank printed last, and check that compiled extensions match "
            "torch and CUDA"
        )
    else:
        fix = f"find what sent {ending.signal_name} on {process.host}: the scheduler, an operator, or the script itself"
    stand = standstill(process)
    site = stand.site if stand.frames else process.names.site(moment.site)
    yield Finding(
        f"{rank_list(ranks)} "
        + (f"died of {ending.signal_name}" if ending.code else "vanished: killed, or its host went down"),
        symptom="sigkill" if ending.code == signal.SIGKILL else None,
        confidence="established" if ending.code else "likely",
        ranks=ranks,
        step=moment.step,
        phase=moment.label,
        model=process.names.model(module.model),
        modules=[module.name] if module.name and not is_from_watchdog else [],
        sites=[] if is_from_watchdog else [Site.of("where it was", site)],
        evidence=evidence,
        fix=fix,
        wont_help=["freeing GPU memory: running out of that raises an exception"] * (ending.code == signal.SIGKILL),
    )


RULE = Rule("rank-killed", __doc__, ("sigkill", "collective-timeout"), survey=survey, precedence=3)
