"""Whether host memory ran out around the time when a process was killed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from zerowatch._diagnose.causes import loaded_whole, out_of_memory
from zerowatch._diagnose.findings.wording import amount
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.replay.moment import moment_at
from zerowatch._diagnose.model.resources.growth import growth_sentence, recorded_growth
from zerowatch._diagnose.model.resources.ledger import PoolLedger, growth_outside, steady_ledger
from zerowatch._format import notes
from zerowatch._format.parts import MemorySample
from zerowatch._known.warnings import memory_growth
from zerowatch._read.process import Process

_USE_LESS_HOST_MEMORY = (
    "use less host memory (offload less or to NVMe, fewer DataLoader workers), or ask the scheduler for more"
)
_NEARLY_FULL = 0.9


@dataclass
class HostMemory:
    evidence: list[str]
    ran_out: bool
    fix: str = _USE_LESS_HOST_MEMORY  # if it did


def _later_samples(case: Case, process: Process) -> list[MemorySample]:
    """Of its host. A neighbour's says something only if the neighbour was not killed with it."""
    samples = [case.endings[process.rank].memory]
    for other in case.run.processes:
        has_survived = other.last_seen > process.last_seen and case.endings[other.rank].how != "vanished"
        if other.host == process.host and has_survived:
            samples.append(other.heartbeat.memory)
    return [sample for sample in samples if sample]


def _with_story(lines: list[str], process: Process, resident: int) -> HostMemory:
    """Memory ran out."""
    memory = HostMemory(lines, True)
    step = process.stream.tail.step
    batch = process.last(notes.LargestBatch)
    growth = recorded_growth(process, "host", fewest=4)
    ledger = steady_ledger(process)
    accounts = PoolLedger.of(replace(ledger, host_total=resident), "host") if ledger else None
    if growth and growth.total > resident / 10:
        lines.append(growth_sentence(growth, "host"))
        memory.fix = memory_growth.fix(None)
    elif moment_at(process).phase("save"):
        lines.append("It was saving, and a save of whole weights gathers them all in the first rank's host memory.")
        memory.fix = out_of_memory.FOR_PART["saving"]
    elif batch and batch.step == step and accounts and accounts.is_for_compute:
        lines.append(f"Its batch had shape {batch.shape}, and at most {batch.before} before.")
        memory.fix = out_of_memory.CAP_THE_LENGTH
    elif process.has_probe("loading") and not process.pinned(notes.Engine) and not process.pinned(notes.Partitioned):
        lines.append("No engine was built yet, and no weight had been partitioned by zero.Init.")
        memory.fix = f"if it was loading the model, {loaded_whole.FROM_PRETRAINED}; otherwise {memory.fix}"
    elif grown := growth_outside(process, "host", resident):
        lines.append(f"It held {amount(grown)} more than after its second step, in no tensor of DeepSpeed's.")
        memory.fix = out_of_memory.FIND_WHAT_GREW
    elif accounts and accounts.savings():
        memory.fix = f"{'; '.join(accounts.savings())}; or {memory.fix}"
    if accounts:
        lines.append(accounts.sentence(process.rank, " at its last heartbeat"))
    return memory


def host_memory(case: Case, process: Process) -> HostMemory:
    history = process.notes(notes.Memory)
    last = process.heartbeat.memory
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
            return _with_story(lines, process, last.resident)
    if any(used > _NEARLY_FULL * limit for used, limit in last.pools.values()):
        return _with_story(lines, process, last.resident)
    return HostMemory(lines, False)
