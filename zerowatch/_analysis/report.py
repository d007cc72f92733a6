"""A run as one HTML page that needs no network."""

from __future__ import annotations

import json
import os
from typing import Any

from markupsafe import Markup

from zerowatch._analysis import pictures
from zerowatch._analysis.markup import fill
from zerowatch._analysis.overview import all_versions, rank_table
from zerowatch._analysis.run import Run
from zerowatch._settings import RAISE


def _pictures(run: Run) -> tuple[dict[str, Any], list[str]]:
    """The figures, and a line for each that there is no figure of."""
    if not pictures.can_draw():
        return {}, [f"{pictures.HOW_TO_GET_THEM}. Then write this report again."]
    figures, instead = {}, []
    for name in pictures.NAMES:
        try:
            figure = run.plot(name)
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


def render_html(run: Run) -> str:
    figures, instead = _pictures(run)
    return fill(
        "report.html",
        **run._verdict(),
        heading=None,
        title=run._title,
        figures=figures,
        instead=instead,
        plotly=_plotly_script() if figures else None,
        ranks=rank_table(run),
        versions=all_versions(run),
    )
