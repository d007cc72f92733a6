"""What a running or ending job is told about itself."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import sys
import time
from pathlib import Path

from zerowatch._compare.earlier import note_changes
from zerowatch._console import printable, say
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._diagnose.findings.finding import Diagnosis, Finding
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout, notes
from zerowatch._output.sharing.bundle import shared_copy
from zerowatch._output.terminal import render, wants_colour
from zerowatch._read.run import Run, find_runs
from zerowatch._record.explainer import Request
from zerowatch._record.storage.claims import CLAIMS_FOLDER, claim
from zerowatch._record.storage.copier import finish_copies
from zerowatch._settings import sends_all_to_wandb


def _is_first_launcher(launch: Path, run: Run) -> bool:
    """Each host has a launcher, and one explanation is enough."""
    if len({process.header.launch for process in run.processes}) == 1:
        return True
    began = max((path.stat().st_mtime for path in launch.glob(f"rank*/{layout.HEADER_FILE}")), default=0)
    with contextlib.suppress(OSError):
        return claim(launch.parent / CLAIMS_FOLDER, run.first.header.run, "end", began).is_mine
    return True


def _own_run(runs: list[Run], request: Request) -> Run:
    """A script may have started several jobs in one launch. A launcher's own is the last."""
    name = Path(request.place).name
    return next((run for run in runs if any(p.folder.name == name for p in run.processes)), runs[-1])


def _read(request: Request) -> list[Run]:
    """After a failure, the other ranks get a moment to meet it too, and to print their tracebacks."""
    deadline = time.monotonic() + (3 if request.trigger == "failure" else 0)
    while True:
        finish_copies(request.launch)
        runs = find_runs([request.launch])
        ranks = _own_run(runs, request).processes
        if time.monotonic() >= deadline or all(p.last(notes.Exit) or not p.is_running for p in ranks):
            return runs
        time.sleep(0.3)


def _worth_saying(run: Run, diagnosis: Diagnosis, trigger: str) -> list[Finding]:
    if trigger == "success" and diagnosis.outcome not in ("completed", "running"):
        return []  # the rank that failed speaks
    if trigger in ("script", "cell"):  # the traceback has said all that is known about any other error
        return [finding for finding in diagnosis.findings if finding.code and finding.severity != "info"]
    if trigger == "deadlock":
        is_proved = any(process.deadlocked_in for process in run.processes) and diagnosis.has_error
        return [finding for finding in diagnosis.findings if finding.severity != "info"] if is_proved else []
    if trigger == "stall" and diagnosis.outcome == "running":
        return []
    if diagnosis.outcome in ("completed", "running", "stalled"):
        return [finding for finding in diagnosis.findings if finding.severity != "info"]
    return diagnosis.findings


def _send_findings(run: Run, diagnosis: Diagnosis) -> None:
    """They go to W&B, so they come from what a bundle would hold."""
    if diagnosis.findings:
        with shared_copy(run, sends_all_to_wandb()) as shared:
            diagnosis = diagnose_run(shared)
    json.dump([finding.as_json() for finding in diagnosis.findings], sys.stdout)


def answer(request: Request) -> Finding | None:
    """Returns the first finding that it printed."""
    launch = request.launch
    trigger = request.trigger
    is_near = launch.is_relative_to(request.directory)
    shown = os.path.relpath(launch, request.directory) if is_near else str(launch)
    again = f"zerowatch explain {shlex.quote(shown)}"
    try:
        runs = _read(request)
        run = _own_run(runs, request)
        diagnosis = diagnose_run(run)
        if trigger == "findings":
            _send_findings(run, diagnosis)
            return None
        note_changes(run, diagnosis)
    except UnreadableInput:
        return None
    except Exception as error:
        say(f"could not explain this run ({type(error).__name__}: {error}). Its recording is in {shown}")
        return None
    if run is not runs[-1]:
        again += f" --run {runs.index(run) + 1}"
    if trigger == "launcher" and len(runs) > 1:
        diagnosis.notes.append(f"this is the last of {len(runs)} attempts; --run N explains an earlier one")
    diagnosis.findings = _worth_saying(run, diagnosis, trigger)
    if not diagnosis.findings:
        return None
    if trigger == "launcher" and not _is_first_launcher(launch, run):
        say(f"another host's launcher has explained this run. To read it here: {again}")
        return None
    console = sys.stdout if trigger == "cell" else sys.stderr
    console.write(
        f"\n{render(diagnosis, wants_colour(console))}\n\nzerowatch: to read this again: {printable(again)}\n"
    )
    console.flush()
    return diagnosis.findings[0]
