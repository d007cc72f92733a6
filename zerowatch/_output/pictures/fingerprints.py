"""Each weight's distance from a reference run, step by step."""

from __future__ import annotations

import math

from zerowatch._diagnose.analysis import Analysis
from zerowatch._format.fingerprints import Condition, Fingerprints
from zerowatch._known.differences import REFERENCES, Comparison, Reference, all_gaps, difference_in
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Figure, text
from zerowatch._read.process import Process

_COLUMNS = {
    "loaded": "loaded",
    "first": "spread",
    "drift": "between",
    "weights": "value",
    "gradient": "gradient",
    "update": "update",
}
_MOST_ROWS = 60
_ROW_HEIGHT = 15
_SMALLEST = 1e-6


def _cells(
    runs: dict[Condition, Fingerprints], reference: Reference, difference: Comparison | None
) -> tuple[dict[tuple[str, str], float], dict[str, str]]:
    """The share by row and column, and the column of each row that is in the first difference."""
    cells = {}
    odd = {}
    for moment, gap in all_gaps(runs, reference):
        if moment.quantity in _COLUMNS:
            row = f"{moment.model}: {gap.name}"
            is_chance = moment.quantity == "first" and not gap.is_beyond_tolerance
            cells[row, f"{moment.step} {_COLUMNS[moment.quantity]}"] = 0 if is_chance else gap.share
            if difference and moment == difference.moment and gap.is_beyond_tolerance:
                odd[row] = f"{moment.step} {_COLUMNS[moment.quantity]}"
    return cells, odd


def draw(analysis: Analysis, processes: list[Process]) -> Figure:
    runs = analysis.run.fingerprints
    difference = difference_in(runs)
    reference: Reference = "resumed" if difference and difference.reference == "resumed" else "unsharded"
    cells, odd = _cells(runs, reference, difference)
    if not cells:
        return canvas.nothing("No fingerprints", "Only a rehearsal's reference runs leave them.")
    names = list(dict.fromkeys(row for row, _ in cells))
    kept = set(sorted(names, key=lambda row: row not in odd)[:_MOST_ROWS])
    rows = [row for row in names if row in kept]
    columns = list(dict.fromkeys(column for _, column in cells))
    caption = (
        "Each weight's distance from the reference, as a share of its size. 'between' is a change outside the "
        "optimizer."
    )
    caption += " Crosses mark the first difference." if odd else " No weight differs beyond the noise."
    if len(names) > len(rows):
        caption += f" {len(names) - len(rows)} more weights are left out."
    figure = canvas.canvas(
        f"Comparing {REFERENCES[reference]}", caption, 90 + len(rows) * _ROW_HEIGHT, has_legend=False
    )
    shares = [[cells.get((row, column)) for column in columns] for row in rows]
    figure.add_heatmap(
        z=[[None if share is None else math.log10(max(share, _SMALLEST)) for share in line] for line in shares],
        customdata=shares,
        hovertemplate="%{customdata:.1e}<extra></extra>",
        hoverongaps=False,
        zmin=math.log10(_SMALLEST),
        zmax=0,
        xgap=1,
        ygap=1,
        colorscale=[(0, canvas.GREY), (0.5, canvas.BLUE), (0.7, canvas.YELLOW), (1, canvas.RED)],
        colorbar={"tickvals": [-6, -4, -2, 0], "ticktext": ["0", "0.01%", "1%", "100%"], "thickness": 12},
    )
    marked = [row for row in rows if row in odd]
    marker = {"symbol": "x-thin", "size": 7, "line": {"width": 1.5, "color": canvas.INK}}
    x = [columns.index(odd[row]) for row in marked]
    figure.add_scatter(x=x, y=list(map(rows.index, marked)), mode="markers", marker=marker, hoverinfo="skip")
    figure.update_xaxes(
        title_text="step", tickvals=list(range(len(columns))), ticktext=columns, tickangle=-45, automargin=True
    )
    labels = [f"{text(row, 64)} " for row in rows]
    return figure.update_yaxes(
        tickvals=list(range(len(rows))), ticktext=labels, range=[len(rows) - 0.5, -0.5], tickfont_size=10
    )
