"""Where a run's time and memory went, as text."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from zerowatch._console import printable
from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.causes import loaded_whole, memory_growth, out_of_memory, slowdown, straggler, trace_thrash
from zerowatch._diagnose.findings.wording import amount, counted, seconds_text
from zerowatch._diagnose.model.resources.growth import growth_sentence, recorded_growth
from zerowatch._diagnose.model.resources.ledger import PoolLedger, latest_ledger, peaks, pools_of
from zerowatch._diagnose.model.resources.overheads import overheads
from zerowatch._diagnose.model.resources.times import LABELS, PARTS, clock_of, shares, steady, step_seconds, throughput
from zerowatch._format import notes
from zerowatch._format.parts import Pool
from zerowatch._output.documents import Profile, RankProfile
from zerowatch._output.terminal import aligned, render_finding, wrap
from zerowatch._read.process import Process
from zerowatch._read.run import Run

MOST_RANKS = 6
_CAUSES = {
    cause.CAUSE.code for cause in (loaded_whole, memory_growth, out_of_memory, slowdown, straggler, trace_thrash)
}
_LEAST_SHARE = 0.02
_TIGHT_SHARE = 0.8


def ranks_to_show(analysis: Analysis, processes: list[Process]) -> list[Process]:
    """Those that a finding singles out come first in the choice."""
    singled_out = {rank for finding in analysis.diagnosis.findings for rank in finding.ranks[:2]}
    chosen = sorted(processes, key=lambda process: process.rank not in singled_out)[:MOST_RANKS]
    return sorted(chosen, key=lambda process: process.rank)


def _table(rows: list[list[str]]) -> list[str]:
    return [f"  {printable(line)}" for line in aligned(rows)]


def _time_advice(run: Run, process: Process) -> list[str]:
    return [
        f"{each.what[0].upper()}{each.what[1:]}. {each.measured} takes {each.share:.0%}: {each.fix}."
        for each in overheads(run, process)
        if each.share >= _LEAST_SHARE
    ]


def _is_tight(process: Process, note: notes.Error | notes.States, pool: Pool) -> bool:
    """With room to spare, nobody needs to hear how to hold less."""
    if pool == "device":
        highest = max((peak.size for peak in peaks(process, pool).values()), default=0)
        return bool(note.ledger and highest > _TIGHT_SHARE * (note.ledger.device_capacity or math.inf))
    sample = process.heartbeat.memory
    return any(used > _TIGHT_SHARE * limit for used, limit in sample.pools.values()) if sample else False


def _time_lines(run: Run, processes: list[Process]) -> Iterator[str]:
    steps = {process: rows for process in processes if len(rows := steady(process.usage()))}
    if not steps:
        yield "Time: no whole step is recorded."
        return
    first, rows = next(iter(steps.items()))
    span = f"steps {rows['step'][0]:.0f} to {rows['step'][-1]:.0f}"
    yield f"Time, by {clock_of(rows)}, over {counted(len(rows), 'recorded step')} ({span})"
    splits = [shares(rows) for rows in steps.values()]
    table = [["", *(f"rank {process.rank}" for process in steps)]]
    table.append(["median step", *(seconds_text(float(np.median(step_seconds(rows)))) for rows in steps.values())])
    speeds = [throughput(process, rows) for process, rows in steps.items()]
    for unit, label in (("tokens", "tokens a second, with padding"), ("labels", "labels a second")):
        if all(speed[unit] for speed in speeds):
            table.append([label, *(f"{speed[unit]:,.0f}" for speed in speeds)])
    for part in PARTS:
        if any(split[part] >= 0.0005 for split in splits):
            table.append([LABELS[part], *(f"{split[part]:.1%}" for split in splits)])
    yield from _table(table)
    if not rows.has("weights").any():
        yield "  The waits for weights were not measured, and are inside the passes."
    for advice in _time_advice(run, first):
        yield from wrap(advice, "  - ", "    ")


def _memory_lines(process: Process) -> Iterator[str]:
    note = latest_ledger(process)
    if note is None or note.ledger is None:
        yield "Memory: no ledger is recorded."
        return
    for pool in pools_of(note.ledger):
        ledger = PoolLedger.of(note.ledger, pool, process.settings.uses_vllm)
        yield f"{pool.capitalize()} memory of rank {process.rank}, at step {note.step}"
        table = [[label, amount(size)] for label, size in (*ledger.rows(), ("in all", ledger.total))]
        if pool == "device" and note.ledger.device_reserved:
            table.append(["reserved and not allocated", amount(note.ledger.device_reserved - ledger.total)])
        for part, peak in peaks(process, pool).items():
            if part != "other":
                size = amount(peak.size) if peak.is_exact else f"at least {amount(peak.size)}"
                table.append([f"peak in {LABELS.get(part, part)}", size])
        yield from _table(table)
        if growth := recorded_growth(process, pool):
            yield f"  {growth_sentence(growth, pool)}"
        if _is_tight(process, note, pool) and (savings := ledger.savings()):
            yield from wrap(f"To hold less: {'; '.join(savings)}.", "  ", "    ")


def render_profile(analysis: Analysis, rank: int | None, colour: bool) -> str:
    everyone = analysis.run.processes
    shown = ranks_to_show(analysis, everyone) if rank is None else [analysis.process(rank)]
    blocks = [printable(analysis.title), "\n".join(_time_lines(analysis.run, shown))]
    if rank is None and len(shown) < len(everyone):
        blocks[-1] += f"\n  Of {len(everyone)} ranks, {len(shown)} are shown; --rank chooses another."
    blocks.append("\n".join(_memory_lines(analysis.process(rank))))
    diagnosis = analysis.diagnosis
    blocks += [
        render_finding(each, diagnosis.directory, colour) for each in diagnosis.findings if each.cause in _CAUSES
    ]
    return "\n\n".join(blocks)


def _rank_profile(process: Process) -> RankProfile:
    rows = steady(process.usage())
    speed = throughput(process, rows)
    note = latest_ledger(process)
    ledgers = [PoolLedger.of(note.ledger, pool) for pool in pools_of(note.ledger)] if note and note.ledger else []
    memory = {str(each.pool): dict([*each.accounts.items(), ("rest", each.rest)]) for each in ledgers}
    return RankProfile(
        rank=process.rank,
        median_step_seconds=float(np.median(step_seconds(rows))) if len(rows) else None,
        tokens_per_second=speed["tokens"],
        labels_per_second=speed["labels"],
        shares=shares(rows) if len(rows) else {},
        memory=memory,
    )


def profile_document(analysis: Analysis, rank: int | None) -> Profile:
    processes = analysis.run.processes if rank is None else [analysis.process(rank)]
    ranks = list(map(_rank_profile, processes))
    return Profile(run=analysis.run.name, ranks=ranks, advice=_time_advice(analysis.run, processes[0]))
