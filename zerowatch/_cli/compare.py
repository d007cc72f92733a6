"""`zerowatch compare`"""

from __future__ import annotations

from argparse import Namespace
from typing import cast

from zerowatch._cli.common import runs_in
from zerowatch._compare.configuration import changes, telling
from zerowatch._compare.curves import CurveComparison, Parting, compare_curves
from zerowatch._compare.faults import fates
from zerowatch._compare.fingerprints import compare_fingerprints
from zerowatch._console import printable
from zerowatch._diagnose.findings.wording import counted
from zerowatch._errors import UnreadableInput
from zerowatch._format import notes
from zerowatch._output.documents import Comparison, CurveParting, SettingChange, as_text
from zerowatch._output.terminal import aligned, step_text
from zerowatch._read.run import Run
from zerowatch._read.selection import select_run

_CURVES = {"learning_rate": "learning rates", "loss": "losses", "grad_norm": "gradient norms", "tokens": "token counts"}


def _two_runs(arguments: Namespace) -> tuple[Run, Run]:
    if len(arguments.paths) > 2:
        raise UnreadableInput("compare takes one folder of runs, or two recordings")
    runs = runs_in(arguments.paths[:1])
    run = select_run(runs, arguments.run)[0]
    if arguments.paths[1:]:
        return run, select_run(runs_in(arguments.paths[1:]), arguments.other_run)[0]
    number = runs.index(run) if arguments.other_run is None else arguments.other_run
    if number == 0 and arguments.other_run is None:
        raise UnreadableInput("there is no earlier run here: name a second recording, or choose with --other-run")
    return run, select_run(runs, number)[0]


def _parting_line(parting: Parting, has_trainer: bool) -> str:
    step = step_text(parting.step, parting.step + 1 if has_trainer else None)
    if parting.curve == "batch_hash":
        return f"rank {parting.rank} has other batches from {step} on"
    if parting.curve == "skipped":
        return f"only {'this' if parting.here else 'the other'} run skipped {step}"
    values = f"{parting.there:.4g}, then {parting.here:.4g}"
    return f"the {_CURVES[parting.curve]} first differ at {step}: {values} (rank {parting.rank})"


def _curve_lines(curves: CurveComparison, has_trainer: bool) -> list[str]:
    if not curves.shared_steps:
        return ["the curves have no recorded step in common"]
    if not curves.partings:
        return [f"the curves agree in the {counted(curves.shared_steps, 'step')} that both have recorded"]
    return [_parting_line(parting, has_trainer) for parting in curves.partings]


def main(arguments: Namespace) -> int:
    run, other = _two_runs(arguments)
    found = changes(run.first, other.first)
    curves = compare_curves(run, other)
    remarks = []
    if difference := compare_fingerprints(run, other):
        moment, gap = difference
        remarks.append(
            f"in float32 they first differ at step {moment.step}, by {gap.share:.1%}: {moment.quantity} of {gap.name}"
        )
    elif run.fingerprints and other.fingerprints:
        remarks.append("in float32, the weights and gradients that both have recorded agree")
    remarks += fates(run, other)
    if arguments.json:
        document = Comparison(
            run=run.name,
            other=other.name,
            changes=[cast(SettingChange, change._asdict()) for change in found],
            curves=[cast(CurveParting, parting._asdict()) for parting in curves.partings],
            remarks=remarks,
        )
        print(as_text(document))
    else:
        lines = [f"--- {other.name}, to step {other.first.stream.tail.step}"]
        lines += [f"+++ {run.name}, to step {run.first.stream.tail.step}", ""]
        rows = [[change.section, str(change)] for change in (found if arguments.verbose else telling(found))]
        lines += aligned(rows) if rows else ["no recorded version, setting, variable, file or model differs"]
        lines += ["", *_curve_lines(curves, bool(run.first.pinned(notes.Trainer))), *remarks]
        print("\n".join(map(printable, lines)))
    return int(bool(found or curves.partings or difference))
