"""`zerowatch notebook`"""

from __future__ import annotations

import json
import os
from argparse import Namespace
from pathlib import Path

from zerowatch._api.notebook import post_mortem
from zerowatch._cli.common import runs_in, writing
from zerowatch._console import printable, say
from zerowatch._errors import UnreadableInput
from zerowatch._read.selection import select_run
from zerowatch._settings import recordings_folder


def _seen_from(folder: Path, path: Path) -> str:
    """A kernel starts in its notebook's folder. A recording under that folder can move with it."""
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def main(arguments: Namespace) -> int:
    target = Path(arguments.output)
    if target.suffix != ".ipynb":
        raise UnreadableInput(f"cannot write {target}: the name of a notebook ends in .ipynb")
    if os.path.lexists(target):
        raise UnreadableInput(f"{target} exists, and may hold your own work. Remove it, or name another file with -o.")
    run, notes = select_run(runs_in(arguments.paths), arguments.run)
    for note in notes:
        say(printable(note))
    paths = [_seen_from(target.parent.resolve(), Path(p).resolve()) for p in arguments.paths or [recordings_folder()]]
    # By name: a number would move to another run when an older one is deleted.
    with writing(arguments.output, arguments.paths) as path:
        path.write_text(json.dumps(post_mortem(paths, run.full_name), indent=1) + "\n", encoding="utf-8")
    return 0
