"""Loss, gradient norm, learning rate and tokens by step, with the steps that were skipped or not finite."""

from __future__ import annotations

from typing import Any

import numpy as np

from zerowatch._diagnose.analysis import Analysis
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Figure
from zerowatch._read.process import Process
from zerowatch._read.series import Column, Rows

_MOST_POINTS = 400
_COLOURS = (canvas.DEEP_BLUE, canvas.AMBER, "#8250df", "#1a7f37")
# curve -> its title, its column and its row
_PANELS = {
    "loss": ("loss", 0, 0),
    "grad_norm": ("gradient norm", 1, 0),
    "tokens": ("labels that count", 0, 1),
    "learning_rate": ("learning rate", 1, 1),
}
_OF_ALL_RANKS = ("grad_norm", "learning_rate")


def _axes(curve: str) -> dict[str, str]:
    number = list(_PANELS).index(curve) + 1
    return {"xaxis": f"x{number}".replace("x1", "x"), "yaxis": f"y{number}".replace("y1", "y")}


def _extremes(steps: Column, values: Column) -> tuple[list[float], list[float | None]]:
    """At most a few hundred points, each the highest of its stretch, so that no spike is lost."""
    stretches = np.array_split(np.arange(len(steps)), min(len(steps), _MOST_POINTS))
    finite = np.where(np.isfinite(values), values, -np.inf)
    places = [stretch[finite[stretch].argmax()] for stretch in stretches]
    shown = [float(f"{values[place]:.4g}") if np.isfinite(values[place]) else None for place in places]
    return steps[places].tolist(), shown


def _add_line(figure: Figure, rows: Rows, curve: str, name: str, colour: str) -> None:
    if not rows.has(curve).any():
        return
    steps, values = _extremes(rows["step"], rows[curve])
    mode = "lines+markers" if len(steps) < 60 else "lines"
    line = {"color": colour, "width": 1.5}
    options = {"name": name, "legendgroup": name, "showlegend": curve == "loss", **_axes(curve)}
    figure.add_scatter(x=steps, y=values, mode=mode, line=line, marker_size=4, **options)


def _mark(figure: Figure, curve: str, steps: Column, name: str, symbol: str) -> None:
    """On the step axis, since such a step has no value to stand at."""
    if len(steps):
        shown = steps[:: -(-len(steps) // _MOST_POINTS)].tolist()
        marker = {"color": canvas.RED, "symbol": symbol, "size": 8}
        figure.add_scatter(
            x=shown,
            y=[0] * len(shown),
            mode="markers",
            name=name,
            marker=marker,
            hoverinfo="x+name",
            cliponaxis=False,
            **_axes(curve),
        )


def _lay_out(figure: Figure, is_short: bool) -> Figure:
    for number, (title, column, row) in enumerate(_PANELS.values(), 1):
        suffix = "" if number == 1 else str(number)
        common: dict[str, Any] = {"zeroline": False, "automargin": True}
        figure.layout[f"xaxis{suffix}"] = common | {
            "domain": [[0, 0.45], [0.55, 1]][column],
            "anchor": f"y{suffix}",
            "showgrid": False,
            "ticks": "outside",  # which keeps the labels clear of the marks on this axis
            "matches": "x" if suffix else None,
            "dtick": 1 if is_short else None,
            "title": {"text": "step" if row else None, **canvas.AXIS_TITLE},
        }
        figure.layout[f"yaxis{suffix}"] = common | {
            "domain": [[0.45, 1], [0, 0.33]][row],
            "anchor": f"x{suffix}",
            "showgrid": True,
            "rangemode": "tozero",
            "exponentformat": "e",
            "title": {"text": title, **canvas.AXIS_TITLE},
        }
    return figure


def draw(analysis: Analysis, processes: list[Process]) -> Figure:
    at_fault = analysis.first_finding.ranks[:2] if analysis.first_finding else []
    shown = sorted(processes, key=lambda process: process.rank not in at_fault)[: len(_COLOURS)]
    every = shown[0].curves()
    if not len(every):
        return canvas.nothing("No curves", "The recording has no optimizer step with its loss.")
    engine = int(every["engine"][-1])
    caption = "Loss and labels are each rank's own. The gradient norm, before clipping, is that of all ranks together."
    if len(shown) < len(processes):
        caption += f" Of {len(processes)} ranks, {len(shown)} are drawn."
    if len(set(every["engine"])) > 1:
        caption += f" Of several engines, number {engine} is drawn."
    figure = canvas.canvas("Curves", caption, 320)
    for process, colour in zip(shown, _COLOURS, strict=False):
        rows = process.curves(engine)
        name = f"rank {process.rank}"
        for curve in _PANELS:
            if curve not in _OF_ALL_RANKS:
                _add_line(figure, rows, curve, name, colour)
        is_bad = rows.has("loss") & ~np.isfinite(rows["loss"])
        _mark(figure, "loss", rows["step"][is_bad], f"loss not finite, {name}", "x")
    rows = shown[0].curves(engine)
    for curve in _OF_ALL_RANKS:
        _add_line(figure, rows, curve, "all ranks", canvas.INK)
    is_skipped = rows["skipped"] == 1
    is_applied = rows.has("grad_norm") & ~np.isfinite(rows["grad_norm"]) & ~is_skipped
    _mark(figure, "grad_norm", rows["step"][is_skipped], "step skipped", "circle-open")
    _mark(figure, "grad_norm", rows["step"][is_applied], "NaN gradient applied", "diamond")
    return _lay_out(figure, is_short=bool(np.ptp(rows["step"]) < 12))
