"""Chooses one of the runs in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable

from zerowatch._errors import UnreadableInput
from zerowatch._read.run import Run

_JOB_VARIABLES = ("SLURM_JOB_ID", "ZEROWATCH_RUN_ID")


def _by_name(runs: list[Run], name: str) -> Run:
    named = [run for run in runs if name in (run.name, run.full_name)]
    if not named:
        raise UnreadableInput(
            f"there is no run {name} here: it may have been deleted to make room for later ones. "
            f"`zerowatch runs` lists the {len(runs)} that are left"
        )
    if len(named) > 1:
        latest = ", ".join(run.full_name for run in named[-3:])
        raise UnreadableInput(f"{len(named)} runs here are named {name}. Give a number, or a full name: {latest}")
    return named[0]


def _asked_for(runs: list[Run], choice: int | str) -> Run:
    if str(choice).isdecimal() and 1 <= int(choice) <= len(runs):
        return runs[int(choice) - 1]
    if str(choice).isdecimal() and not any(run.name == str(choice) for run in runs):
        raise UnreadableInput(f"there is no run {choice}: the runs here are numbered 1 to {len(runs)}")
    return _by_name(runs, str(choice))


def _narrow(runs: list[Run], test: Callable[[Run], bool]) -> list[Run]:
    return list(filter(test, runs)) or runs


def _is_of_this_job(run: Run, variable: str) -> bool:
    return variable in os.environ and run.first.header.environment.get(variable) == os.environ[variable]


def _default(runs: list[Run]) -> Run:
    """Many jobs can share a folder. The asker's own come first, and of those the one that was at work last."""
    runs = _narrow(runs, lambda run: _is_of_this_job(run, "SLURM_JOB_ID"))
    runs = _narrow(runs, lambda run: _is_of_this_job(run, "ZEROWATCH_RUN_ID"))
    runs = _narrow(runs, lambda run: run.first.header.user == (os.environ.get("USER") or os.environ.get("LOGNAME")))
    running = [run for run in runs if any(process.is_running for process in run.processes)]
    return running[-1] if running else max(reversed(runs), key=lambda run: run.last_seen)


def _has_failed(run: Run) -> bool:
    return any(not p.is_running and (p.exit_code or not p.heartbeat.ended) for p in run.processes)


def _doubts(runs: list[Run], run: Run) -> list[str]:
    """Why the default may not be the run that was meant."""
    notes = []
    for variable in _JOB_VARIABLES:
        is_another = variable in run.first.header.environment and not _is_of_this_job(run, variable)
        if variable in os.environ and is_another and not run.first.header.is_bundled:
            notes.append(f"this run was not made under the {variable} that is set here, {os.environ[variable]}")
    failed = [other for other in runs if other is not run and other.last_seen > run.started and _has_failed(other)]
    if failed:
        notes.append(f"run {runs.index(failed[-1]) + 1}, {failed[-1].name}, ran beside this one and failed")
    return notes


def select_run(runs: list[Run], choice: int | str | None) -> tuple[Run, list[str]]:
    """`choice` is a name, or a number that counts from 1, oldest first. With the run come notes on that choice."""
    run = _default(runs) if choice is None else _asked_for(runs, choice)
    notes = _doubts(runs, run) if choice is None else []
    if len(runs) > 1:
        notes.insert(0, f"run {runs.index(run) + 1} of {len(runs)}")
    return run, notes
