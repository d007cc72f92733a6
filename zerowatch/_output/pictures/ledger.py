"""What one rank's memory holds, and its level after each step."""

from __future__ import annotations

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.wording import UNITS, amount
from zerowatch._diagnose.model.resources.ledger import REST, PoolLedger, latest_ledger, pools_of
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Figure
from zerowatch._read.process import Process

_MOST_POINTS = 300


def draw(analysis: Analysis, processes: list[Process]) -> Figure:
    process = analysis.process() if len(processes) > 1 else processes[0]
    note = latest_ledger(process)
    if note is None or note.ledger is None:
        return canvas.nothing("No ledger", "The recording does not say what memory held.")
    ledger = PoolLedger.of(note.ledger, pools_of(note.ledger)[0])
    unit, scale = next((unit for unit in UNITS if ledger.total >= unit[1]), UNITS[-1])
    caption = f"Left: at step {note.step}, {amount(ledger.total)} in all. Right: the level after each step"
    caption += "." if ledger.pool == "device" else ", without the pages of files, such as the libraries."
    figure = canvas.canvas(f"What {ledger.pool} memory holds on rank {process.rank}", caption, 230, has_legend=False)
    rows = ledger.rows()
    figure.add_bar(
        orientation="h",
        y=[label for label, _ in rows],
        x=[size / scale for _, size in rows],
        text=[amount(size) for _, size in rows],
        textposition="auto",
        marker_color=[canvas.GREY if label.startswith(REST) else canvas.BLUE for label, _ in rows],
        hoverinfo="y+text",
    )
    usage = process.usage()
    usage = usage.where(usage.has(f"{ledger.pool}_bytes") & (usage["is_whole"] == 1))
    every = max(1, len(usage) // _MOST_POINTS)
    figure.add_scatter(
        x=usage["step"][::every].tolist(),
        y=(usage[f"{ledger.pool}_bytes"][::every] / scale).round(3).tolist(),
        mode="lines+markers" if len(usage) < 60 else "lines",
        line={"color": canvas.DEEP_BLUE, "width": 1.5},
        marker_size=4,
        hoverinfo="x+y",
        xaxis="x2",
        yaxis="y2",
    )
    return figure.update_layout(
        margin_b=44,
        xaxis={"domain": [0, 0.48], "title_text": unit},
        yaxis={"autorange": "reversed"},
        xaxis2={"domain": [0.6, 1], "anchor": "y2", "title": {"text": "step", **canvas.AXIS_TITLE}, "showgrid": False},
        yaxis2={"anchor": "x2", "title": {"text": unit, **canvas.AXIS_TITLE}, "rangemode": "tozero"},
    )
