"""The subprocess through which a job explains itself on its own console. It is silent about a sound run."""

from __future__ import annotations

import json
import os
import shlex
import sys
import time
from pathlib import Path

from zerowatch._capture.mirror import finish_copies
from zerowatch._capture.speaker import SAID_PROVISIONALLY, claim
from zerowatch._diagnose.finding import Diagnosis
from zerowatch._diagnose.investigate import investigate
from zerowatch._errors import UnreadableInput
from zerowatch._recording import format as fmt
from zerowatch._recording.run import Run, find_runs
from zerowatch._report.terminal import render, wants_colour
from zerowatch._settings import say


def _is_first_launcher(launch: Path, run: Run) -> bool:
    """Each host has a launcher, and one explanation is enough."""
    if len({process.header["launch"] for process in run.processes}) == 1:
        return True
    began = max(
        (path.stat().st_mtime for path in launch.glob(f"*/{fmt.HEADER_FILE}") if "rank" in path.parent.name), default=0
    )
    return claim(launch.parent, run.first.header["run"], "end", began)[0]


def _own_run(runs: list[Run], place: Path) -> Run:
    """A script may have started several jobs in one launch. A launcher's own is the last."""
    return next((run for run in runs if any(p.folder.name == place.name for p in run.processes)), runs[-1])


def _once_settled(place: Path) -> list[Run]:
    """Give the other ranks a moment to meet the failure too, and to print their tracebacks."""
    deadline = time.monotonic() + 3
    while True:
        runs = find_runs([place.parent])
        ranks = _own_run(runs, place).processes
        if time.monotonic() > deadline or all(p.last("exit") or not p.is_running for p in ranks):
            return runs
        time.sleep(0.2)


def _worth_saying(diagnosis: Diagnosis, occasion: str) -> bool:
    if occasion == "success" and diagnosis.outcome not in ("completed", "running"):
        return False  # the rank that failed speaks
    if diagnosis.outcome in ("completed", "running", "stalled"):
        diagnosis.findings = [finding for finding in diagnosis.findings if finding.severity != "info"]
    return bool(diagnosis.findings)


def main() -> None:
    place, occasion = Path(sys.argv[1]), sys.argv[2]
    launch = place if occasion == "launcher" else place.parent
    shown = os.path.relpath(launch) if launch.is_relative_to(Path.cwd()) else str(launch)
    again = f"zerowatch explain {shlex.quote(shown)}"
    try:
        finish_copies(launch)
        runs = _once_settled(place) if occasion == "failure" else find_runs([launch])
        run = _own_run(runs, place)
        diagnosis = investigate(run)
    except UnreadableInput:
        return
    except Exception as error:
        say(f"could not explain this run ({type(error).__name__}: {error}). Its recording is in {shown}")
        return
    if occasion == "json":
        json.dump(diagnosis.as_json()["findings"], sys.stdout)
        return
    if run is not runs[-1]:
        again += f" --run {runs.index(run) + 1}"
    if occasion == "launcher" and len(runs) > 1:
        diagnosis.notes.append(f"this is the last of {len(runs)} attempts; --run N explains an earlier one")
    if not _worth_saying(diagnosis, occasion):
        return
    if occasion == "launcher" and not _is_first_launcher(launch, run):
        say(f"another host's launcher has explained this run. To read it here: {again}")
        return
    sys.stderr.write(f"\n{render(diagnosis, wants_colour(sys.stderr))}\n\nzerowatch: to read this again: {again}\n")
    if diagnosis.findings[0].provisional:
        sys.exit(SAID_PROVISIONALLY)
