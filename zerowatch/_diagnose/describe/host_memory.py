"""Whether host memory ran out around the time when a process was killed."""

from __future__ import annotations

from dataclasses import dataclass

from zerowatch._diagnose.findings.wording import amount
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._format.parts import MemorySample
from zerowatch._read.process import Process

_NEARLY_FULL = 0.9


@dataclass
class HostMemory:
    evidence: list[str]
    ran_out: bool


def _later_samples(case: Case, process: Process) -> list[MemorySample]:
    """Of its host. A neighbour's says something only if the neighbour was not killed with it."""
    samples = [case.endings[process.rank].memory]
    for other in case.run.processes:
        has_survived = other.last_seen > process.last_seen and case.endings[other.rank].how != "vanished"
        if other.host == process.host and has_survived:
            samples.append(other.heartbeat.memory)
    return [sample for sample in samples if sample]


def host_memory(case: Case, process: Process) -> HostMemory:
    history, last = process.notes(notes.Memory), process.heartbeat.memory
    if not last or not history:
        return HostMemory(["Its memory was not recorded."], False)
    peak = max(sample.resident for sample in (*history, last))
    lines = [
        f"Its resident memory went from {amount(history[0].resident)} at the start to "
        f"{amount(last.resident)} (peak {amount(peak)})."
    ]
    lines += [
        f"At its last heartbeat, its {name} used {amount(used)} of {amount(limit)}."
        for name, (used, limit) in last.pools.items()
    ]
    counts = [sample.oom_kills for sample in _later_samples(case, process) if sample.oom_kills is not None]
    if counts and last.oom_kills is not None:
        is_counted = max(counts) > last.oom_kills
        lines.append(f"The kernel counted {'an' if is_counted else 'no'} out-of-memory kill on that host at the time.")
        if is_counted:
            return HostMemory(lines, True)
    return HostMemory(lines, any(used > _NEARLY_FULL * limit for used, limit in last.pools.values()))
