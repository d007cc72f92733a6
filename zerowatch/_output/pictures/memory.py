"""How much was gathered in each step, and the memory in use over time."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pandas as pd

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.wording import UNITS
from zerowatch._diagnose.model.replay.memory import MemoryPoint, memory_points
from zerowatch._format import layout, tables
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Figure
from zerowatch._read.files import indexes, kinds, sizes
from zerowatch._read.names import bits_of
from zerowatch._read.process import Process

_MOST_POINTS = 400


def gathered_bytes(process: Process) -> dict[int, int]:
    """Step -> the whole size of every all-gather that carried weights. A step with lost events is left out."""
    calls = process.table(tables.Call)
    widths = np.zeros(max(calls, default=0) + 2, np.int64)
    for number, call in calls.items():
        if call.operation == "all_gather" and call.parameters:
            widths[number] = bits_of(call.dtype or "") // 8
    totals: Counter[int] = Counter()
    by_outline: dict[object, int | None] = {}
    lost = set()
    for chapter in process.stream.chapters():
        key = chapter.outline or ("chapter", chapter.number)
        if key not in by_outline:
            codes = process.stream.codes(chapter)
            issued = codes[kinds(codes) == layout.COLLECTIVE]
            width = widths[np.minimum(indexes(issued).astype(np.int64), len(widths) - 1)]
            by_outline[key] = int(width @ sizes(issued).astype(np.int64)) if codes.all() else None
        if (size := by_outline[key]) is None:
            lost.add(chapter.step)
        elif chapter.end > chapter.first:
            totals[chapter.step] += size
    return {step: size for step, size in totals.items() if step not in lost}


def _peaks(series: pd.Series) -> pd.Series:
    """At most a few hundred points, each the highest of its stretch."""
    series = series.groupby(level=0).max()
    stretches = np.arange(len(series)) * _MOST_POINTS // max(len(series), _MOST_POINTS)
    return series.loc[series.groupby(stretches).idxmax()]


def _unit(largest: float) -> tuple[str, int]:
    return next((unit for unit in UNITS if largest >= unit[1]), UNITS[-1])


def _add_memory(figure: Figure, samples: pd.DataFrame, column: str, first: int, scale: int) -> None:
    """The first rank at fault, and those that peaked highest and lowest: the others lie between."""
    peaks = samples.groupby("rank")[column].max().dropna().astype(float)
    if peaks.empty:
        return
    shown = peaks.index.tolist()
    roles = {}
    if len(peaks) > 3:
        roles = {int(peaks.idxmin()): " (lowest peak)", int(peaks.idxmax()): " (highest peak)"}
        shown = sorted({first, *roles} & set(peaks.index))
    for rank, colour in zip(shown, (canvas.DEEP_BLUE, canvas.AMBER, "#8250df"), strict=False):
        series = _peaks(samples[samples["rank"] == rank].set_index("seconds")[column].dropna().astype(float))
        figure.add_scatter(
            x=np.round(series.index, 2).tolist(),
            y=(series / scale).round(2).tolist(),
            name=f"{column.partition('_')[0]}, rank {rank}{roles.get(rank, '')}",
            mode="lines+markers" if len(series) < 40 else "lines",
            line={"color": colour, "width": 1.5, "dash": "solid" if column == "host_bytes" else "dash"},
            marker_size=4,
            xaxis="x2",
            yaxis="y2",
        )


def draw(analysis: Analysis, processes: list[Process]) -> Figure:
    process = analysis.process() if len(processes) > 1 else processes[0]
    gathered = pd.Series(gathered_bytes(process), dtype=float)
    points = [point for process in processes for point in memory_points(process)]
    samples = pd.DataFrame(points, columns=list(MemoryPoint._fields))
    if samples.empty and not gathered.any():
        return canvas.nothing("No memory figures", "The recording has no memory sample and no gather of weights.")
    caption = (
        "Left: the whole size of every all-gather of weights in a step, added up. That is traffic, not what was held "
        "at once: a weight counts each time it is gathered. Right: memory in use; sampling can miss a brief peak."
    )
    figure = canvas.canvas("Gathered weights and memory", caption, 220)
    unit, scale = _unit(gathered.max())
    if gathered.any():
        peaks = _peaks(gathered)
        name = f"gathered, rank {process.rank}"
        values = (peaks / scale).round(2).tolist()
        if len(peaks) <= 60:
            figure.add_bar(x=peaks.index.tolist(), y=values, name=name, marker_color=canvas.BLUE)
        else:
            figure.add_scatter(x=peaks.index.tolist(), y=values, name=name, fill="tozeroy", line_color=canvas.BLUE)
    else:
        figure.add_annotation(
            text="no gather of weights was recorded", x=0.1, y=0.5, xref="paper", yref="paper", showarrow=False
        )
    samples = samples.assign(seconds=samples["time"] - analysis.run.started)
    memory_unit, memory_scale = _unit(samples[["host_bytes", "device_bytes"]].astype(float).max().max())
    for column in ("host_bytes", "device_bytes"):
        _add_memory(figure, samples, column, process.rank, memory_scale)
    size_axis = {"zeroline": False, "showgrid": True, "rangemode": "tozero", "automargin": True}
    return figure.update_layout(
        xaxis={"domain": [0, 0.44], "title_text": "step", "dtick": 1 if len(gathered) < 12 else None},
        yaxis={"title": {"text": f"{unit} gathered in the step", **canvas.AXIS_TITLE}, **size_axis},
        xaxis2={
            "domain": [0.55, 1],
            "anchor": "y2",
            "title": {"text": "seconds since the start", **canvas.AXIS_TITLE},
            "showgrid": False,
            "zeroline": False,
        },
        yaxis2={"anchor": "x2", "title": {"text": f"{memory_unit} in use", **canvas.AXIS_TITLE}, **size_axis},
    )
