"""A table of what each rank is doing."""

from __future__ import annotations

import time
from typing import cast

from zerowatch._console import printable
from zerowatch._diagnose.findings.wording import amount, counted, duration, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.ranks.waiting import time_kept_waiting
from zerowatch._diagnose.model.replay.actions import describe_collective
from zerowatch._diagnose.model.replay.moment import moment_at
from zerowatch._format import layout, notes
from zerowatch._output.documents import RankStatus, Status
from zerowatch._output.terminal import aligned
from zerowatch._read.files import kinds
from zerowatch._read.process import Process

COLUMNS = ("rank", "host", "state", "step", "phase", "module", "last collective", "idle", "memory")
_WIDEST = 44


def _last_collective(process: Process) -> str | None:
    for chapter in reversed(process.stream.recent_chapters()):
        codes = process.stream.codes(chapter)
        collectives = codes[kinds(codes) == layout.COLLECTIVE]
        if len(collectives):
            return describe_collective(process, int(collectives[-1]))
    return None


def _state(case: Case, rank: int) -> str:
    ending = case.endings[rank]
    if rank in case.stalled:
        return "stalled"
    return ending.signal_name if ending.how == "signalled" else ending.how


def _idle(process: Process) -> float | None:
    if not process.has_heartbeat:
        return None
    # A heartbeat that has stopped means a thread that holds the interpreter, which is idleness too.
    silence = 0 if process.header.is_bundled else max(0, time.time() - process.heartbeat.time - 2)
    return process.heartbeat.idle + silence


def _rank_status(case: Case, rank: int) -> RankStatus:
    process = case.run.ranks.get(rank)
    if process is None:
        return cast(RankStatus, dict.fromkeys(RankStatus.__annotations__) | {"rank": rank, "state": "no recording"})
    ending = case.endings[rank]
    moment = ending.failure.moment if ending.failure else moment_at(process)
    sample = process.heartbeat.memory
    return RankStatus(
        rank=rank,
        host=process.host,
        state=_state(case, rank),
        step=moment.step if process.counts_steps else None,
        phase=moment.label or None,
        module=None if moment.module is None else str(process.names.module(moment.module)),
        last_collective=_last_collective(process),
        idle_seconds=_idle(process) if ending.how == "running" else None,
        host_bytes=sample.resident if sample else None,
    )


def _memory(case: Case, status: RankStatus) -> str | None:
    if status["host_bytes"] is None:
        return None
    chapters = case.run.ranks[status["rank"]].recent(notes.Chapter)
    on_device = [use.device for note in chapters for use in note.memory.values() if use.device]
    return amount(status["host_bytes"]) + (f" + {amount(on_device[-1])} GPU" if on_device else "")


def rank_rows(case: Case) -> list[list[str]]:
    rows = []
    for rank in range(case.run.world):
        status = _rank_status(case, rank)
        idle = status["idle_seconds"]
        cells = [*list(status.values())[:-2], None if idle is None else duration(idle), _memory(case, status)]
        rows.append(["-" if cell is None else str(cell) for cell in cells])
    return rows


def _waiting_line(case: Case) -> str | None:
    if case.divergence:
        return f"The ranks parted ways at step {case.divergence.step}: see zerowatch explain."
    if case.stalled and case.alignment.awaited:
        return f"The others are waiting for {rank_list(case.alignment.awaited)}."
    totals = time_kept_waiting(case.run, case.alignment)
    if not any(totals.values()):
        return None
    rank = max(totals, key=lambda rank: totals[rank])
    return (
        f"Waited for most: rank {rank}, with {totals[rank] / sum(totals.values()):.0%} of "
        f"{sum(totals.values()):.2f} s of recent waiting."
    )


def render_status(case: Case) -> str:
    rows = [list(COLUMNS), *([printable(cell) for cell in row] for row in rank_rows(case))]
    rows = [[cell if len(cell) <= _WIDEST else f"{cell[:20]}...{cell[23 - _WIDEST :]}" for cell in row] for row in rows]
    title = printable(f"run {case.run.name}, {counted(case.run.world, 'rank')}")
    return "\n".join([title, *aligned(rows), *filter(None, [_waiting_line(case)])])


def status_document(case: Case) -> Status:
    ranks = [_rank_status(case, rank) for rank in range(case.run.world)]
    return Status(run=case.run.name, ranks=ranks, waiting=_waiting_line(case))
