"""Each rank's step split into its parts, and the time of the steps along the run."""

from __future__ import annotations

import numpy as np

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.model.resources.times import LABELS, PARTS, clock_of, shares, steady, step_seconds
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Figure
from zerowatch._output.profile import ranks_to_show
from zerowatch._read.process import Process

# Waits are grey.
_COLOURS = {
    "data": canvas.YELLOW,
    "forward": canvas.BLUE,
    "backward": canvas.GREEN,
    "weights": "#c4cad1",
    "reducing": "#9aa4af",
    "optimizer": canvas.PURPLE,
    "generation": canvas.PINK,
    "evaluation": "#9be0e0",
    "saving": "#f5c08a",
    "collectives": canvas.GREY,
    "other": "#e6dcc3",
}
_MOST_POINTS = 300


def draw(analysis: Analysis, processes: list[Process]) -> Figure:
    usage = {f"rank {p.rank}": rows for p in ranks_to_show(analysis, processes) if len(rows := steady(p.usage()))}
    if not usage:
        return canvas.nothing("No times", "The recording has no whole step with its times.")
    first = next(iter(usage.values()))
    caption = (
        f"By {clock_of(first)}. Left: the mean step; grey is waiting, so the rank with the least of it is the one that "
        f"the others wait for. Right: each step of {next(iter(usage))}."
    )
    figure = canvas.canvas("Where the time goes", caption, 200)
    splits = {name: (shares(rows), float(step_seconds(rows).mean())) for name, rows in usage.items()}
    for part in PARTS:
        if any(split[part] >= 0.002 for split, _ in splits.values()):
            figure.add_bar(
                name=LABELS[part],
                orientation="h",
                y=list(splits),
                x=[round(split[part] * mean, 5) for split, mean in splits.values()],
                text=[f"{split[part]:.0%}" for split, _ in splits.values()],
                textposition="inside",
                insidetextanchor="middle",
                textangle=0,
                marker_color=_COLOURS[part],
            )
    stretches = np.array_split(np.arange(len(first)), min(len(first), _MOST_POINTS))
    seconds = step_seconds(first)
    figure.add_scatter(
        x=[first["step"][stretch[0]] for stretch in stretches],
        y=[round(float(seconds[stretch].mean()), 5) for stretch in stretches],
        mode="lines+markers" if len(first) < 60 else "lines",
        line={"color": canvas.INK, "width": 1.5},
        marker_size=4,
        name="step",
        showlegend=False,
        xaxis="x2",
        yaxis="y2",
    )
    return figure.update_layout(
        barmode="stack",
        legend_traceorder="normal",
        xaxis={"domain": [0, 0.58], "title_text": "seconds"},
        yaxis={"autorange": "reversed"},
        xaxis2={"domain": [0.68, 1], "anchor": "y2", "title": {"text": "step", **canvas.AXIS_TITLE}, "showgrid": False},
        yaxis2={"anchor": "x2", "title": {"text": "seconds", **canvas.AXIS_TITLE}, "rangemode": "tozero"},
    )
