"""What several subcommands do alike."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence

from zerowatch._diagnose.finding import Diagnosis
from zerowatch._diagnose.investigate import investigate
from zerowatch._errors import UnreadableInput
from zerowatch._recording.run import Run, choose_run, find_runs
from zerowatch._report.terminal import render, wants_colour
from zerowatch._settings import recordings_folder


def runs_in(paths: Sequence[str]) -> list[Run]:
    if not paths and not recordings_folder().exists():
        raise UnreadableInput(f"there is no {recordings_folder()}. Name a path, or run the job with ZEROWATCH=1 first.")
    return find_runs(paths or [recordings_folder()])


def diagnose_recording(paths: Sequence[str], number: int | None) -> Diagnosis:
    runs = runs_in(paths)
    run = choose_run(runs, number)
    diagnosis = investigate(run)
    if len(runs) > 1:
        which = "the latest" if run is runs[-1] else f"number {number}"
        diagnosis.notes.append(
            f"this is {run.name}, {which} of {len(runs)} runs here; --run N chooses another, 1 being the oldest"
        )
    return diagnosis


def show(diagnosis: Diagnosis, as_json: bool, all_clear: str | None = None) -> int:
    print(
        json.dumps(diagnosis.as_json(), indent=2) if as_json else render(diagnosis, wants_colour(sys.stdout), all_clear)
    )
    return int(diagnosis.has_error)
