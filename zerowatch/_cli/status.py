"""`zerowatch status`"""

from __future__ import annotations

import sys
import time
from argparse import Namespace

from zerowatch._cli.common import runs_in
from zerowatch._diagnose.model.case import Case
from zerowatch._output.documents import as_text
from zerowatch._output.status import render_status, status_document
from zerowatch._read.selection import select_run


def main(arguments: Namespace) -> int:
    while True:
        case = Case(select_run(runs_in(arguments.paths), arguments.run)[0])
        clear = "\x1b[H\x1b[2J" if arguments.watch and sys.stdout.isatty() else ""
        if arguments.json:
            print(as_text(status_document(case), indent=None if arguments.watch else 2), flush=True)
        else:
            print(f"{clear}{render_status(case)}", flush=True)
        if not arguments.watch or not case.ranks_that("running"):
            return 0
        time.sleep(2)
        if not arguments.json:
            print()
