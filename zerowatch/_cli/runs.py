"""`zerowatch runs`"""

from __future__ import annotations

import time
from argparse import Namespace

from zerowatch._cli.common import runs_in
from zerowatch._cli.progress import with_progress
from zerowatch._console import printable
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._output.documents import RunRow, Runs, as_text
from zerowatch._output.terminal import aligned, label
from zerowatch._read.run import Run


def _row(number: int, run: Run) -> RunRow:
    diagnosis = diagnose_run(run)
    rows = run.first.curves()
    losses = rows.where(rows.has("loss"))["loss"]
    faults = [finding for finding in diagnosis.findings if finding.severity != "info"]
    return RunRow(
        number=number,
        started=run.started,
        name=run.name,
        program=run.first.header.program,
        ranks=run.world,
        step=diagnosis.run.steps if diagnosis.run else None,
        last_loss=float(losses[-1]) if len(losses) else None,
        outcome=diagnosis.outcome,
        finding=label(faults[0]) if faults else None,
    )


def _cells(row: RunRow) -> list[str]:
    shown = {
        **row,
        "started": time.strftime("%Y-%m-%d %H:%M", time.localtime(row["started"])),
        "last_loss": None if row["last_loss"] is None else f"{row['last_loss']:.4g}",
    }
    return ["" if value is None else printable(str(value)) for value in shown.values()]


def main(arguments: Namespace) -> int:
    rows = [_row(number, run) for number, run in enumerate(with_progress(runs_in(arguments.paths), "reading runs"), 1)]
    heading = ["run", "started", "name", "program", "ranks", "step", "last loss", "outcome", "finding"]
    print(as_text(Runs(runs=rows)) if arguments.json else "\n".join(aligned([heading, *map(_cells, rows)])))
    return 0
