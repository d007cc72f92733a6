"""Draws a picture by its name. Each is a module beside this one, and only those import plotly."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from zerowatch._diagnose.analysis import Analysis
from zerowatch._errors import UnreadableInput

NAMES = ("timeline", "divergence", "traces", "placements", "memory", "curves", "time", "ledger", "fingerprints")
HOW_TO_GET_THEM = "Pictures need plotly: pip install plotly"


def can_draw() -> bool:
    return importlib.util.find_spec("plotly") is not None


def draw(analysis: Analysis, name: str, rank: int | None = None, step: int | None = None) -> Any:
    if name not in NAMES:
        raise UnreadableInput(f"there is no picture named {name!r}; there are {', '.join(NAMES)}")
    if step is not None and name != "timeline":
        raise UnreadableInput("only the timeline takes a step")
    if rank is not None and name == "divergence":
        raise UnreadableInput("the divergence is between ranks, so it takes no rank")
    if not can_draw():
        raise ImportError(HOW_TO_GET_THEM, name="plotly")
    processes = analysis.run.processes if rank is None else [analysis.process(rank)]
    options = {} if step is None else {"step": step}
    return importlib.import_module(f"{__package__}.{name}").draw(analysis, processes, **options)


def show_in_exports() -> None:
    """From release 6, plotly gives a notebook only its own JSON, of which nbconvert's HTML shows nothing."""
    from plotly.io import renderers

    if renderers.default == "plotly_mimetype":
        renderers.default = "plotly_mimetype+notebook"
