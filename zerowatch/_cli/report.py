"""`zerowatch report`"""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from zerowatch._cli.common import chosen_run, runs_in, writing
from zerowatch._compare.earlier import note_changes
from zerowatch._console import say
from zerowatch._diagnose.analysis import Analysis
from zerowatch._errors import UnreadableInput
from zerowatch._output.html.experiment import Experiment
from zerowatch._output.html.report import is_own_report, render_html
from zerowatch._output.pictures import drawing
from zerowatch._output.sharing.bug_report import render_markdown
from zerowatch._read.run import Run


def _page(run: Run, experiment: Experiment | None) -> str:
    analysis = Analysis(run)
    note_changes(run, analysis.diagnosis)
    return render_html(analysis, experiment)


def main(arguments: Namespace) -> int:
    suffix = Path(arguments.output).suffix.lower()
    if suffix not in (".html", ".htm", ".md"):
        raise UnreadableInput(
            f"cannot tell what to write to {arguments.output}: end it in .html for a page, or in .md for a bug report"
        )
    experiment = Experiment.kept_in(arguments.paths[0]) if len(arguments.paths) == 1 and not arguments.run else None
    # A rehearsal's first run is the job itself, and a later one its resume.
    run = runs_in(arguments.paths)[0] if experiment else chosen_run(arguments)
    with writing(arguments.output, arguments.paths, {"report.html": is_own_report}) as path:
        text = render_markdown(run, arguments.keep_all) if suffix == ".md" else _page(run, experiment)
        path.write_text(text, encoding="utf-8")
    if suffix != ".md" and not drawing.can_draw():
        say(f"the report has no pictures. {drawing.HOW_TO_GET_THEM}")
    return 0
