"""What several subcommands do alike."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from zerowatch._cli.loading import read_ranks
from zerowatch._console import printable, say
from zerowatch._diagnose.findings.finding import Diagnosis
from zerowatch._diagnose.findings.wording import amount
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout
from zerowatch._output.documents import as_text
from zerowatch._output.terminal import render, wants_colour
from zerowatch._read.run import Run, find_runs, is_process_folder
from zerowatch._read.selection import select_run
from zerowatch._settings import recordings_folder


def runs_in(paths: Sequence[str]) -> list[Run]:
    if not paths and not recordings_folder().exists():
        raise UnreadableInput(f"there is no {recordings_folder()}. Name a path, or run the job with ZEROWATCH=1 first.")
    return find_runs(paths or [recordings_folder()])


def exit_code(diagnosis: Diagnosis, arguments: Namespace) -> int:
    return int(diagnosis.has_at_least(arguments.fail_on))


def show(diagnosis: Diagnosis, arguments: Namespace, all_clear: str | None = None) -> int:
    if arguments.json:
        print(as_text(diagnosis.as_json()))
    else:
        print(render(diagnosis, wants_colour(sys.stdout), all_clear, arguments.verbose))
    return exit_code(diagnosis, arguments)


def chosen_run(arguments: Namespace, reads_all: bool = True) -> Run:
    run, notes = select_run(runs_in(arguments.paths), arguments.run)
    for note in notes:
        say(printable(note))
    if reads_all:
        read_ranks(run)
    return run


def _refuse_harm(target: str, inputs: Sequence[str], defaults: Mapping[str, Callable[[Path], bool]]) -> None:
    path = Path(os.path.realpath(target))
    if os.path.isdir(target):
        raise UnreadableInput(f"cannot write {target}: it is a folder")
    if not os.path.exists(target):
        if not path.parent.is_dir():
            raise UnreadableInput(f"cannot write {target}: its folder does not exist")
        return
    is_input = any(os.path.samefile(target, given) for given in inputs)
    if is_input or (path.name in layout.FILES and is_process_folder(path.parent)):
        raise UnreadableInput(f"{target} holds the recording itself, and is left as it is. Name another file with -o.")
    if target in defaults and not (path.is_file() and defaults[target](path)):
        raise UnreadableInput(
            f"{target} exists and holds something else, so it is left as it is. Name another file with -o, or "
            f"replace it with -o ./{target}"
        )


def _is_standard_output(target: str) -> bool:
    return os.path.samestat(os.stat(target), os.fstat(1))


@contextlib.contextmanager
def writing(
    target: str,
    inputs: Sequence[str] = (),
    defaults: Mapping[str, Callable[[Path], bool]] | None = None,
    advice: str = "",
) -> Iterator[Path]:
    """A path to write to. The target is not touched until that is whole.

    `defaults` has the command's default name, with a test of whether a file of that name is its own earlier output.
    """
    _refuse_harm(target, inputs, defaults or {})
    is_stream = os.path.exists(target) and not os.path.isfile(target)
    path = Path(os.path.realpath(target))
    with tempfile.TemporaryDirectory(prefix=".zerowatch-", dir=None if is_stream else path.parent) as scratch:
        whole = Path(scratch, "output")
        yield whole
        size = whole.stat().st_size
        if os.path.exists(target):
            # Into it, and not in its place: it keeps its kind, its links, its owner and its mode.
            with whole.open("rb") as source, open(target, "wb") as destination:
                shutil.copyfileobj(source, destination)
        else:
            whole.rename(path)
    console = sys.stderr if _is_standard_output(target) else sys.stdout
    print(f"wrote {target} ({amount(size)})\n{advice}".rstrip(), file=console)
