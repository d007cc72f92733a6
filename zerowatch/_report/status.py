"""A table of what each rank is doing."""

from __future__ import annotations

import time

import numpy as np

from zerowatch._console import printable
from zerowatch._diagnose.actions import describe_collective
from zerowatch._diagnose.case import Case
from zerowatch._diagnose.replay import moment_at
from zerowatch._diagnose.waiting import time_kept_waiting
from zerowatch._diagnose.wording import amount, counted, duration, rank_list
from zerowatch._recording import format as fmt
from zerowatch._recording.files import kinds
from zerowatch._recording.process import Process
from zerowatch._report.terminal import aligned

COLUMNS = ("rank", "host", "state", "step", "phase", "module", "last collective", "idle", "memory")
_WIDEST = 44


def _last_collective(process: Process) -> str:
    for chapter in reversed(process.stream.recent_chapters()):
        codes = process.stream.codes(chapter)
        for offset in np.flatnonzero(kinds(codes) == fmt.COLLECTIVE)[-1:]:
            return describe_collective(process, int(codes[offset]))
    return "-"


def _row(case: Case, process: Process) -> list[str]:
    ending, status = case.endings[process.rank], process.status
    moment = ending.failure.moment if ending.failure else moment_at(process)
    state = (
        "stalled" if process.rank in case.stalled else ending.signal_name if ending.how == "signalled" else ending.how
    )
    # A heartbeat that has stopped means a thread that holds the interpreter, which is idleness too.
    silence = 0 if "was_running" in process.header else max(0, time.time() - status.get("time", 0) - 2)
    device = [
        size
        for chapter in process.stream.recent_chapters()
        for _, size in chapter.facts.get("memory", {}).values()
        if size
    ]
    return [
        str(process.rank),
        process.host,
        state,
        str(moment.step),
        moment.label or "-",
        "-" if moment.module is None else str(process.names.module(moment.module)),
        _last_collective(process),
        duration(status.get("idle", 0) + silence) if ending.how == "running" and status else "-",
        (amount(status["memory"]["resident"]) if status else "-") + (f" + {amount(device[-1])} GPU" if device else ""),
    ]


def rank_rows(case: Case) -> list[list[str]]:
    rows = {process.rank: _row(case, process) for process in case.run.processes}
    absent = ["-", "no recording", *["-"] * (len(COLUMNS) - 3)]
    return [rows.get(rank, [str(rank), *absent]) for rank in range(case.run.world)]


def _waiting_line(case: Case) -> str | None:
    if case.fork:
        return f"The ranks parted ways at step {case.fork.step}: see zerowatch explain."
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
