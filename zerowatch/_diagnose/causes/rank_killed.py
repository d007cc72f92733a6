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

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._host_memory import host_memory
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.stacks import is_main_thread_current, stack_of
from zerowatch._diagnose.model.replay.moment import moment_at
from zerowatch._format import notes
from zerowatch._read.process import Process

GPU_MEMORY_WONT_HELP = "freeing GPU memory: running out of that raises an exception"
_CHECK_NATIVE_CODE = (
    "native code crashed: read what this rank printed last, and check that compiled extensions match torch and CUDA"
)


def _find_the_killer(host: str) -> str:
    return (
        f"memory was not seen to run out, so look for the sender in dmesg and the scheduler's log on {host}; one "
        "large allocation can also outrun the heartbeat"
    )


def _read_the_last_lines(ranks: str) -> str:
    return (
        f"read what {ranks} printed last; after `CUDA error`, run again with CUDA_LAUNCH_BLOCKING=1, and after "
        "`NCCL error`, with NCCL_DEBUG=INFO"
    )


def _find_the_sender_of(signal: str, host: str) -> str:
    return f"find what sent {signal} on {host}: the scheduler, an operator, or the script itself"


def _may_be_gloo_s_abort(case: Case, rank: int) -> bool:
    """gloo aborts a rank whose collective does not fit its peers', and their last events may be lost."""
    if case.endings[rank].code != signal.SIGABRT or case.alignment.is_asynchronous:
        return False
    return not case.is_whole or stack_of(case.run.ranks[rank]).is_waiting


def _where(process: Process) -> str:
    moment = moment_at(process)
    if moment.module:
        return f"in the {moment.direction} of {process.names.module(moment.module)}"
    return f"in {moment.label}" if moment.label else "outside any pass"


def survey(case: Case) -> Iterator[Finding]:
    if not case.killed:
        return
    rank = min(case.killed, key=lambda rank: case.endings[rank].time)
    process = case.run.ranks[rank]
    ending = case.endings[rank]
    if _may_be_gloo_s_abort(case, rank):
        return
    ranks = [other for other in case.killed if case.endings[other].code == ending.code]
    moment = moment_at(process)
    module = process.names.module(moment.module)
    where = _where(process)
    evidence = [f"Its recording ends at step {moment.step}, {where}."]
    # An abort from the training thread itself is that thread's own, and faulthandler then marks it as current.
    is_from_watchdog = (
        ending.code == signal.SIGABRT and case.alignment.is_asynchronous and not is_main_thread_current(process)
    )
    if process.last(notes.Exit):
        evidence = ["Its script had finished, and the interpreter was shutting down."]
        fix = "end the script with a barrier and torch.distributed.destroy_process_group()"
    elif ending.code in (signal.SIGKILL, None):
        memory = host_memory(case, process)
        evidence += memory.evidence
        fix = memory.fix if memory.ran_out else _find_the_killer(process.host)
    elif is_from_watchdog:
        evidence = [
            f"Its recording ends at step {moment.step}, before any collective had timed out.",
            "NCCL's watchdog aborts a rank at a CUDA error or a network error, wherever the host has got to.",
        ]
        fix = _read_the_last_lines(rank_list(ranks))
    elif ending.code in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        fix = _CHECK_NATIVE_CODE
    else:
        fix = _find_the_sender_of(ending.signal_name, process.host)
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
        wont_help=[GPU_MEMORY_WONT_HELP] if is_sigkill else [],
    )


CAUSE = Cause("rank-killed", __doc__, symptoms=("sigkill", "collective-timeout"), survey=survey, is_fixed_in_code=False)
