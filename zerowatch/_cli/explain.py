"""`zerowatch explain`"""

from __future__ import annotations

import shlex
from argparse import Namespace
from pathlib import Path

from zerowatch._cli.common import exit_code, runs_in, show
from zerowatch._cli.loading import read_ranks
from zerowatch._compare.earlier import note_changes, since_a_better_run
from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.finding import Diagnosis
from zerowatch._diagnose.logs.diagnose import add_log, diagnose_log
from zerowatch._errors import UnreadableInput
from zerowatch._experiment import next_step
from zerowatch._logs.log import read_logs
from zerowatch._read.run import holds_recording
from zerowatch._read.selection import select_run


def _is_recording(name: str) -> bool:
    path = Path(name)
    if name != "-" and not path.exists():
        raise UnreadableInput(f"{name} does not exist")
    return (path.is_dir() or path.is_file()) and holds_recording(path)  # a pipe can be read only once


def _analyse(recordings: list[str], logs: list[str], choice: str | None) -> Analysis:
    run, notes = select_run(runs_in(recordings), choice)
    read_ranks(run)
    analysis = Analysis(run, notes)
    try:
        if logs:
            add_log(analysis.diagnosis, read_logs(logs))
    except UnreadableInput as error:
        analysis.diagnosis.notes.append(str(error))
    return analysis


def _print_brief(diagnosis: Diagnosis, analysis: Analysis | None) -> None:
    from zerowatch._output.brief import render_brief

    changes = []
    if analysis and (better := since_a_better_run(analysis.run, diagnosis)):
        changes = [f"T{better[0][1:]}. Changed since:", *(list(map(str, better[1])) or ["nothing that is recorded"])]
    print(render_brief(diagnosis, analysis, changes))


def main(arguments: Namespace) -> int:
    recordings = [path for path in arguments.paths if _is_recording(path)]
    logs = [path for path in dict.fromkeys(arguments.paths) if path not in recordings]
    analysis = _analyse(recordings, logs, arguments.run) if recordings or not logs else None
    diagnosis = analysis.diagnosis if analysis else diagnose_log(read_logs(logs))
    options = ""
    if analysis:
        words = [word for path in recordings for word in ("--recording", path)]
        options = f"{shlex.join([*words, '--run', analysis.run.name])} "
        if not arguments.brief:
            note_changes(analysis.run, diagnosis)
    diagnosis.notes += next_step.advice(diagnosis.findings, options)
    if not arguments.brief:
        return show(diagnosis, arguments)
    _print_brief(diagnosis, analysis)
    return exit_code(diagnosis, arguments)
