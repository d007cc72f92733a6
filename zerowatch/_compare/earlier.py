"""What has changed since an earlier run of the same program got further."""

from __future__ import annotations

import contextlib
from pathlib import Path

from zerowatch._compare.configuration import Change, changes, telling
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._diagnose.findings.finding import Diagnosis
from zerowatch._diagnose.findings.wording import some
from zerowatch._format import notes
from zerowatch._read.header import read_header
from zerowatch._read.process import Process
from zerowatch._read.run import Run, find_runs

_MOST_RUNS = 20
_MOST_DIAGNOSED = 3
_MOST_RANKS = 16  # of an earlier run that is diagnosed too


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


def _was_sound(process: Process) -> bool:
    if process.exit_code != 0 or process.header.world > _MOST_RANKS or not isinstance(process.folder, Path):
        return False
    diagnosis = diagnose_run(find_runs([process.folder.parent])[-1])
    return diagnosis.is_clear and process.stream.tail.step > 0


def since_a_better_run(run: Run, diagnosis: Diagnosis) -> tuple[str, list[Change]] | None:
    """A clause on the latest earlier run that got further or, against a warning, that ended well; and the changes."""
    if diagnosis.run is None or not diagnosis.has_at_least("warning"):
        return None
    with contextlib.suppress(OSError, ValueError, TypeError):  # another run's damage must not cost this one's verdict
        for earlier in _earlier_first_ranks(run)[: _MOST_RUNS if diagnosis.has_error else _MOST_DIAGNOSED]:
            step = earlier.stream.tail.step
            if diagnosis.has_error and got_further(earlier, diagnosis.run.steps or 0):
                how = f"got further, to step {step}"
            elif not diagnosis.has_error and _was_sound(earlier):
                how = "had no warning"
            else:
                continue
            return f"the earlier run {earlier.header.launch} {how}", telling(changes(run.first, earlier))
    return None


def note_changes(run: Run, diagnosis: Diagnosis) -> None:
    if better := since_a_better_run(run, diagnosis):
        earlier, found = better
        what = f"Changed since: {some(found, 6)}" if found else "No recorded version or setting has changed since"
        diagnosis.notes.append(f"{earlier}. {what}" + (". zerowatch compare has all" if found[6:] else ""))
