"""What several subcommands do alike."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from zerowatch._cli.loading import read_ranks
from zerowatch._console import printable, say
from zerowatch._diagnose.comparison.earlier import note_changes
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._diagnose.findings.finding import Diagnosis
from zerowatch._diagnose.findings.wording import amount
from zerowatch._errors import UnreadableInput
from zerowatch._output.terminal import render, wants_colour
from zerowatch._read.run import Run, find_runs, select_run
from zerowatch._settings import recordings_folder


def runs_in(paths: Sequence[str]) -> list[Run]:
    if not paths and not recordings_folder().exists():
        raise UnreadableInput(f"there is no {recordings_folder()}. Name a path, or run the job with ZEROWATCH=1 first.")
    return find_runs(paths or [recordings_folder()])


def diagnose_recording(paths: Sequence[str], number: int | None) -> Diagnosis:
    run, notes = select_run(runs_in(paths), number)
    read_ranks(run)
    diagnosis = diagnose_run(run)
    diagnosis.notes += notes
    note_changes(run, diagnosis)
    return diagnosis


def show(diagnosis: Diagnosis, as_json: bool, all_clear: str | None = None) -> int:
    print(
        json.dumps(diagnosis.as_json(), indent=2) if as_json else render(diagnosis, wants_colour(sys.stdout), all_clear)
    )
    return int(diagnosis.has_error)


def chosen_run(arguments: Namespace, reads_all: bool = True) -> Run:
    run, notes = select_run(runs_in(arguments.paths), arguments.run)
    for note in notes:
        say(printable(note))
    if reads_all:
        read_ranks(run)
    return run


@contextlib.contextmanager
def writing(target: str) -> Iterator[Path]:
    """A path to write to, which takes the target's place only once it is whole."""
    path = Path(target)
    if path.is_dir() or not path.parent.is_dir():
        raise UnreadableInput(
            f"cannot write {target}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}"
        )
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    print(f"wrote {target} ({amount(path.stat().st_size)})")
