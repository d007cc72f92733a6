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
from zerowatch._diagnose.ending import Ending
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.replay import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.stalls import standstill
from zerowatch._diagnose.wording import amount, rank_list
from zerowatch._recording.process import Process

_NEARLY_FULL = 0.9
_MEMORY_FIX = "use less host memory (offload less or to NVMe, fewer DataLoader workers), or ask the scheduler for more"


def _memory_story(case: Case, process: Process, ending: Ending) -> tuple[list[str], bool]:
    """What is known of memory, and whether it points to the out-of-memory killer."""
    history, last = process.notes("memory"), process.status.get("memory")
    if not last or not history:
        return ["Its memory was not recorded."], False
    peak = max(sample["resident"] for sample in (*history, last))
    lines = [
        f"Its resident memory went from {amount(history[0]['resident'])} at the start to "
        f"{amount(last['resident'])} (peak {amount(peak)})."
    ]
    pools = {name: last[name] for name in ("cgroup", "host") if name in last}
    lines += [
        f"At its last heartbeat, its {name} used {amount(used)} of {amount(limit)}."
        for name, (used, limit) in pools.items()
    ]
    neighbours = [
        p.status.get("memory", {})
        for p in case.run.processes
        if p.host == process.host and p.last_seen > process.last_seen
    ]
    counts = [
        sample["oom_kills"] for sample in (ending.memory or {}, *neighbours) if sample.get("oom_kills") is not None
    ]
    if counts and last.get("oom_kills") is not None:
        is_counted = max(counts) > last["oom_kills"]
        lines.append(f"The kernel counted {'an' if is_counted else 'no'} out-of-memory kill on that host at the time.")
        if is_counted:
            return lines, True
    return lines, any(used > _NEARLY_FULL * limit for used, limit in pools.values())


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
    if process.last("exit"):
        evidence = ["Its script had finished, and the interpreter was shutting down."]
        fix = "end the script with a barrier and torch.distributed.destroy_process_group()"
    elif ending.code in (signal.SIGKILL, None):
        story, is_memory = _memory_story(case, process, ending)
        evidence += story
        fix = (
            _MEMORY_FIX
            if is_memory
            else (
                "memory was not seen to run out, so look for the sender in dmesg and the scheduler's log on "
                f"{process.host}; "
                "one large allocation can also outrun the heartbeat"
            )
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
        modules=[module.name] if module.name else [],
        sites=[Site.of("where it was", site)],
        evidence=evidence,
        fix=fix,
        wont_help=["freeing GPU memory: running out of that raises an exception"] * (ending.code == signal.SIGKILL),
    )


RULE = Rule("rank-killed", __doc__, ("sigkill", "collective-timeout"), survey=survey, precedence=3)
