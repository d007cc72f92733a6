"""A run as one HTML page that needs no network."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from markupsafe import Markup

from zerowatch._diagnose.analysis import Analysis
from zerowatch._output.html.markup import fill, verdict_values
from zerowatch._output.overview import all_versions, rank_table
from zerowatch._output.pictures import drawing
from zerowatch._settings import RAISE


def _pictures(analysis: Analysis) -> tuple[dict[str, Any], list[str]]:
    """The figures, and a line for each that there is no figure of."""
    if not drawing.can_draw():
        return {}, [f"{drawing.HOW_TO_GET_THEM}. Then write this report again."]
    figures = {}
    instead = []
    for name in drawing.NAMES:
        if name == "fingerprints" and not analysis.run.fingerprints:
            continue
        try:
            figure = drawing.draw(analysis, name)
        except Exception as error:  # a picture that trips over a damaged recording must not cost the verdict
            if os.environ.get(RAISE):
                raise
            instead.append(f"The {name} picture could not be drawn ({type(error).__name__}: {error}).")
            continue
        if figure.layout.meta:
            instead.append(figure.layout.meta["instead"])
        else:
            figures[name] = json.loads(figure.to_json())
    return figures, instead


def _plotly_script() -> Markup:
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs())


def is_own_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>zerowatch: " in file.read(1024)


def render_html(analysis: Analysis) -> str:
    figures, instead = _pictures(analysis)
    return fill(
        "report.html",
        **verdict_values(analysis.diagnosis),
        heading=None,
        title=analysis.title,
        figures=figures,
        instead=instead,
        plotly=_plotly_script() if figures else None,
        ranks=rank_table(analysis),
        versions=all_versions(analysis),
    )
