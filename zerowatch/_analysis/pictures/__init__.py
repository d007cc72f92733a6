"""One picture a module, each with `draw(run)`. Only these modules import plotly."""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from zerowatch._errors import UnreadableInput

if TYPE_CHECKING:
    from zerowatch._analysis.run import Run

NAMES = ("timeline", "divergence", "traces", "placements", "memory")
HOW_TO_GET_THEM = 'Pictures need plotly, which comes with the plot extra: pip install "zerowatch[plot]"'


def can_draw() -> bool:
    return importlib.util.find_spec("plotly") is not None


def draw(run: Run, name: str, rank: int | None, step: int | None) -> Any:
    if name not in NAMES:
        raise UnreadableInput(f"there is no picture named {name!r}; there are {', '.join(NAMES)}")
    if step is not None and name != "timeline":
        raise UnreadableInput("only the timeline takes a step")
    if rank is not None and name == "divergence":
        raise UnreadableInput("the divergence is between ranks, so it takes no rank")
    if not can_draw():
        raise ImportError(HOW_TO_GET_THEM, name="plotly")
    processes = run._recording.processes if rank is None else [run._process(rank)]
    options = {} if step is None else {"step": step}
    return importlib.import_module(f"{__name__}.{name}").draw(run, processes, **options)
