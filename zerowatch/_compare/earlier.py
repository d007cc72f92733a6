"""What has changed since an earlier run of the same program got further."""

from __future__ import annotations

import contextlib
from pathlib import Path

from zerowatch._compare.configuration import changes, telling
from zerowatch._diagnose.findings.finding import Diagnosis
from zerowatch._diagnose.findings.wording import some
from zerowatch._format import notes
from zerowatch._read.header import read_header
from zerowatch._read.process import Process
from zerowatch._read.run import Run

_MOST_RUNS = 20


def _earlier_first_ranks(run: Run) -> list[Process]:
    """Newest first. Only rank 0 of each is opened, since the folder may hold thousands."""
    ours = run.first
    if not isinstance(ours.folder, Path) or ours.header.is_bundled:
        return []
    found = []
    for folder in ours.folder.absolute().parent.parent.glob("*/rank0-*"):
        header = read_header(folder)
        if header and header.started < run.started and header.program == ours.header.program:
            found.append(Process(folder, header))
    return sorted(found, key=lambda process: -process.started)[:_MOST_RUNS]


def _first_step(process: Process) -> int:
    steps = process.curves()["step"]
    return int(steps[0]) if len(steps) else 0


def got_further(process: Process, step: int) -> bool:
    """One that resumed past that step never went through it."""
    has_finished = process.exit_code == 0 and not process.last(notes.Error) and process.stream.tail.step > 0
    reached = process.stream.tail.step
    return (reached > step or (has_finished and reached == step)) and _first_step(process) <= step


def note_changes(run: Run, diagnosis: Diagnosis) -> None:
    if not diagnosis.has_error or diagnosis.run is None:
        return
    with contextlib.suppress(OSError, ValueError, TypeError):  # another run's damage must not cost this one's verdict
        earlier = next(
            (each for each in _earlier_first_ranks(run) if got_further(each, diagnosis.run.steps or 0)), None
        )
        if earlier is None:
            return
        found = telling(changes(run.first, earlier))
        what = f"Changed since: {some(found, 6)}" if found else "No recorded version or setting has changed since"
        diagnosis.notes.append(
            f"the earlier run {earlier.header.launch} got further, to step {earlier.stream.tail.step}. {what}. "
            "zerowatch compare has more"
        )
