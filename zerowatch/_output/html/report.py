"""A run as one HTML page that needs no network. The evidence for its finding leads, and the rest is folded away."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.describe.quoting import quote_source
from zerowatch._diagnose.findings.finding import Diagnosis, Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._known.differences import difference_in
from zerowatch._output.evidence import excerpts, settings, tracebacks
from zerowatch._output.html.experiment import Experiment
from zerowatch._output.html.markup import fill, verdict_values
from zerowatch._output.overview import all_versions, rank_table
from zerowatch._output.pictures import drawing
from zerowatch._output.terminal import main_findings
from zerowatch._read.sources import Sources
from zerowatch._settings import RAISE

_SOURCE_REACH = 4
_PICTURES_OF_LAW = {
    Law.SAME_COLLECTIVES.code: ("divergence", "timeline"),
    Law.ONE_BACKWARD.code: ("timeline",),
    Law.LEARNS.code: ("curves",),
    Law.STEADY.code: ("ledger",),
}
_PICTURES_OF_CAUSE = {
    **dict.fromkeys(("misplaced-input", "misplaced-state"), ("placements",)),
    **dict.fromkeys(("straggler", "slowdown", "zero3-overhead"), ("time",)),
    **dict.fromkeys(("renumbered-while-recording", "trace-thrash"), ("traces", "timeline")),
    **dict.fromkeys(("schedule-restarts", "schedule-stepped-twice"), ("curves",)),
    **dict.fromkeys(("rank-stalled", "rank-killed"), ("timeline",)),
}


def _leading_pictures(finding: Finding | None) -> tuple[str, ...]:
    if finding is None:
        return ("curves",)
    named = _PICTURES_OF_CAUSE.get(finding.cause or "") or _PICTURES_OF_LAW.get(finding.law or "")
    # A story that began at an earlier event is best seen in the order of events.
    return named or (("timeline",) if finding.start and finding.start.label else ())


def _pictures(analysis: Analysis) -> tuple[dict[str, Any], list[str]]:
    """The figures that have data, and a line for each that could not be drawn."""
    if not drawing.can_draw():
        return {}, [f"{drawing.HOW_TO_GET_THEM}. Then write this report again."]
    figures = {}
    problems = []
    for name in drawing.NAMES:
        try:
            figure = drawing.draw(analysis, name)
        except Exception as error:  # a picture that trips over a damaged recording must not cost the verdict
            if os.environ.get(RAISE):
                raise
            problems.append(f"The {name} picture could not be drawn ({type(error).__name__}: {error}).")
            continue
        if not figure.layout.meta:
            figures[name] = json.loads(figure.to_json())
    return figures, problems


def _plotly_script() -> Markup:
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs())


def is_own_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>zerowatch: " in file.read(1024)


def _title(analysis: Analysis, experiment: Experiment | None) -> str:
    if experiment is None:
        return analysis.title
    return f"{'A search for a cure' if experiment.search else 'A rehearsal'}: {analysis.run.first.header.program}"


def render_html(analysis: Analysis, experiment: Experiment | None = None) -> str:
    sources = Sources.of(analysis.run)
    diagnosis: Diagnosis = replace(analysis.diagnosis, findings=main_findings(analysis.diagnosis))
    verdict = verdict_values(diagnosis)
    if experiment:
        diagnosis = replace(diagnosis, findings=experiment.findings, notes=[])
        quote_source(diagnosis, sources)
        verdict = verdict_values(diagnosis) | {"all_clear": None}
    figures, problems = _pictures(analysis)
    leading = _leading_pictures(next(iter(diagnosis.findings), None))
    if not any(process.stream.tail.step for process in analysis.run.processes):  # half of each is by step
        figures = {name: each for name, each in figures.items() if name in leading or name not in ("memory", "ledger")}
    if experiment:  # a miniature's own curves, times and memory say nothing of the real job
        figures = {
            name: figure for name, figure in figures.items() if name not in ("curves", "time", "ledger", "memory")
        }
    if (experiment and not diagnosis.findings) or difference_in(analysis.run.fingerprints):
        leading = ("fingerprints", *leading)
    return fill(
        "report.html",
        **verdict,
        heading=None,
        title=_title(analysis, experiment),
        experiment=experiment,
        excerpts=excerpts(diagnosis.findings, sources, diagnosis.directory, _SOURCE_REACH),
        tracebacks=tracebacks(analysis, sources) if any(finding.error for finding in diagnosis.findings) else [],
        leading=[name for name in leading if name in figures],
        figures=figures,
        problems=problems,
        plotly=_plotly_script() if figures else None,
        settings={name: text for name, text in settings(analysis) if name != "releases"},
        ranks=rank_table(analysis),
        versions=all_versions(analysis),
    )
