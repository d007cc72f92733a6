"""`zerowatch runs`"""

from __future__ import annotations

import time
from argparse import Namespace

from zerowatch._cli.common import runs_in
from zerowatch._cli.progress import with_progress
from zerowatch._console import printable
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._output.terminal import aligned, label
from zerowatch._read.run import Run


def _row(number: int, run: Run) -> list[str]:
    diagnosis = diagnose_run(run)
    rows = run.first.curves()
    losses = rows.where(rows.has("loss"))["loss"]
    faults = [finding for finding in diagnosis.findings if finding.severity != "info"]
    return [
        str(number),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
        run.name,
        run.first.header.program,
        str(run.world),
        str(diagnosis.run.steps) if diagnosis.run and diagnosis.run.steps is not None else "",
        f"{losses[-1]:.4g}" if len(losses) else "",
        diagnosis.outcome,
        label(faults[0]) if faults else "",
    ]


def main(arguments: Namespace) -> int:
    heading = ["run", "started", "name", "program", "ranks", "step", "last loss", "outcome", "finding"]
    rows = [
        list(map(printable, _row(number, run)))
        for number, run in enumerate(with_progress(runs_in(arguments.paths), "reading runs"), 1)
    ]
    print("\n".join(aligned([heading, *rows])))
    return 0
