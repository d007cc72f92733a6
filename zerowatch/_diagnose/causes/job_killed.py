"""Every process of the job was killed at once.

No rank wrote an ending, and no launcher outlived them. A container that passes its memory limit ends like this where
the kernel kills its whole group, as it does under Kubernetes 1.28 and later. So does a job whose node goes down, or
whose scheduler sends SIGKILL. The last heartbeat has the memory in use and the limit.

**Fix.** Ask the scheduler why the job ended: `kubectl describe pod` says `OOMKilled`, and `sacct` says `OUT_OF_MEMORY`
or `NODE_FAIL`. For memory: offload less or to NVMe, use fewer workers, or ask for more.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._host_memory import host_memory
from zerowatch._diagnose.causes.rank_killed import GPU_MEMORY_WONT_HELP
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.replay.moment import moment_at

_ASK_THE_SCHEDULER = (
    "ask the scheduler why the job ended (kubectl describe pod, sacct, dmesg): a memory limit, which one "
    "large allocation can pass between two heartbeats; a node that failed; or a forced stop"
)


def survey(case: Case) -> Iterator[Finding]:
    if not case.has_vanished:
        return
    run = case.run
    memories = [(process, host_memory(case, process)) for process in run.processes[:64]]
    process, memory = max(memories, key=lambda pair: pair[1].ran_out)
    moment = moment_at(process)
    where = f"in {moment.label}" if moment.label else "outside any pass"
    evidence = [
        f"No rank wrote an ending{', and nor did a launcher' if run.launchers else ''}. The recording of rank "
        f"{process.rank} ends at step {moment.step}, {where}.",
        *memory.evidence,
    ]
    # Ray ends its actors like this when all is well, and so does a script that calls os._exit.
    was_at_work = bool(run.launchers or moment.label or memory.ran_out)
    if not was_at_work:
        evidence.append("A job that had finished, and was ended by os._exit or by Ray, looks the same.")
    may_be_stale = any(process.is_lagging_copy or not process.has_run_here for process in run.processes)
    if may_be_stale:
        evidence.append("The job may also have gone on, if this recording is a copy that was no longer kept up.")
    module = process.names.module(moment.module)
    yield Finding(
        "every process of the job was killed at once" + (", with host memory nearly full" if memory.ran_out else ""),
        severity="error" if was_at_work else "warning",
        confidence="likely" if was_at_work and not may_be_stale else "possible",
        ranks=sorted(run.ranks),
        step=moment.step,
        phase=moment.label,
        model=process.names.model(module.model),
        sites=[Site.of("where it was", process.names.site(moment.site))],
        evidence=evidence,
        fix=memory.fix if memory.ran_out else _ASK_THE_SCHEDULER,
        wont_help=[GPU_MEMORY_WONT_HELP],
    )


CAUSE = Cause(
    "job-killed",
    __doc__,
    symptoms=("sigkill",),
    survey=survey,
    evidence="absence",
    is_about_all_ranks=True,
    is_fixed_in_code=False,
)
