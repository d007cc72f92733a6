"""Whether host memory ran out around the time when a process was killed."""

from __future__ import annotations

from dataclasses import dataclass

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.wording import amount
from zerowatch._recording.process import Process

_NEARLY_FULL = 0.9
MEMORY_FIX = "use less host memory (offload less or to NVMe, fewer DataLoader workers), or ask the scheduler for more"


@dataclass
class HostMemory:
    evidence: list[str]
    ran_out: bool


def host_memory(case: Case, process: Process) -> HostMemory:
    history, last = process.notes("memory"), process.status.get("memory")
    if not last or not history:
        return HostMemory(["Its memory was not recorded."], False)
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
    # A neighbour's count says something only if it was taken afterwards, and the neighbour was not killed with it.
    survivors = [
        other.status.get("memory", {})
        for other in case.run.processes
        if other.host == process.host and other.last_seen > process.last_seen
        if case.endings[other.rank].how != "vanished"
    ]
    later = (case.endings[process.rank].memory or {}, *survivors)
    counts = [sample["oom_kills"] for sample in later if sample.get("oom_kills") is not None]
    if counts and last.get("oom_kills") is not None:
        is_counted = max(counts) > last["oom_kills"]
        lines.append(f"The kernel counted {'an' if is_counted else 'no'} out-of-memory kill on that host at the time.")
        if is_counted:
            return HostMemory(lines, True)
    return HostMemory(lines, any(used > _NEARLY_FULL * limit for used, limit in pools.values()))
