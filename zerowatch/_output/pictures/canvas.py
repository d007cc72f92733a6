"""What the pictures share: colours, safe labels, bars, and groups of ranks."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import plotly.graph_objects as go

from zerowatch._console import printable
from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.wording import rank_list, rank_spans
from zerowatch._read.process import Process

Figure = Any
INK = "#1f2328"
FAINT = "#59636e"
RED = "#cf222e"
AMBER = "#9a6700"
DEEP_BLUE = "#0969da"
GREY = "#e3e6ea"
BLUE = "#b6d7f5"
GREEN = "#b5e2c4"
PURPLE = "#d8c7f2"
YELLOW = "#ffd666"
PINK = "#ffb8b3"
AXIS_TITLE = {"standoff": 6, "font": {"size": 12}}
_LINE_HEIGHT = 17


def text(value: object, longest: int = 300) -> str:
    """plotly reads tags and entities in a label, and in Jupyter `$` starts a formula."""
    plain = printable(str(value))
    if len(plain) > longest:
        plain = f"{plain[: longest // 3]}…{plain[longest // 3 + 1 - longest :]}"
    return html.escape(plain, quote=False).replace("$", "&#36;")


def wrapped(value: str, width: int) -> str:
    return "<br>".join(map(text, textwrap.wrap(value, width, max_lines=5)))


def canvas(title: str, caption: str, height: int, *, has_legend: bool = True) -> Figure:
    """`height` is that of the drawing alone. The title and the caption are plain text."""
    lines = wrapped(caption, 145)
    top = 48 + _LINE_HEIGHT * (lines.count("<br>") + 1)
    bottom = 92 if has_legend else 10  # any less, and the legend squeezes the bars until their labels are hidden
    figure = go.Figure()
    figure.update_layout(
        template="none",
        height=height + top + bottom,
        margin={"t": top, "b": bottom, "l": 12, "r": 12},
        font={"family": "system-ui, sans-serif", "size": 12, "color": INK},
        title={
            "text": f'<b>{text(title, 110)}</b><br><span style="font-size:12px;color:{FAINT}">{lines}</span>',
            "font": {"size": 14},
            "x": 0.01,
            "xanchor": "left",
            "y": 1 - 22 / (height + top + bottom),
            "yanchor": "top",
        },
        barmode="overlay",
        hovermode="closest",
        showlegend=has_legend,
        legend={"orientation": "h", "x": 0, "y": -44 / max(height, 44), "yanchor": "top"},
        uniformtext={"minsize": 9, "mode": "hide"},
        xaxis={"zeroline": False, "showgrid": False, "title": AXIS_TITLE},
        yaxis={"zeroline": False, "showgrid": False, "automargin": True},
    )
    return figure


def nothing(title: str, why: str) -> Figure:
    """A figure that says why there is nothing to draw. A report shows its `meta` as a line of text instead."""
    figure = canvas(title, why, 10, has_legend=False)
    return figure.update_layout(meta={"instead": f"{title}. {why}"}, xaxis_visible=False, yaxis_visible=False)


class Bar(NamedTuple):
    row: float
    start: float
    end: float
    label: str
    hover: str


def legible(bars: list[tuple[str, Bar]], extent: float) -> list[tuple[str, Bar]]:
    """Takes the label off a sliver, and off a bar whose middle a later one may cover."""
    kept = []
    following: dict[float, float] = {}  # the start of the next bar in each row
    for kind, bar in sorted(bars, key=lambda pair: -pair[1].start):
        width = bar.end - bar.start
        is_readable = width > extent / 200 and following.get(bar.row, bar.end) >= bar.end - width / 5
        kept.append((kind, bar if is_readable else bar._replace(label="")))
        following[bar.row] = bar.start
    return kept[::-1]


def add_bars(
    figure: Figure, name: str, colour: str, bars: Sequence[Bar], *, anchor: str = "middle", longest: int = 64
) -> None:
    if bars:
        figure.add_bar(
            name=text(name),
            orientation="h",
            y=[bar.row for bar in bars],
            base=[round(bar.start, 3) for bar in bars],
            x=[round(bar.end - bar.start, 3) for bar in bars],
            width=0.92,
            text=[text(bar.label, longest) for bar in bars],
            textposition="inside",
            insidetextanchor=anchor,
            textangle=0,
            textfont={"size": 11, "color": INK},
            hovertext=[wrapped(bar.hover, 80) for bar in bars],
            hoverinfo="text",
            marker={"color": colour, "line": {"color": "white", "width": 0.5 if len(bars) < 400 else 0}},
        )


def alike(
    analysis: Analysis, processes: Iterable[Process], behaviour: Callable[[Process], Hashable]
) -> list[list[Process]]:
    """Groups of ranks with one behaviour: those at fault first, then the largest."""
    groups: dict[Hashable, list[Process]] = {}
    for process in processes:
        groups.setdefault(behaviour(process), []).append(process)
    at_fault = set(analysis.first_finding.ranks) if analysis.first_finding else set()
    return sorted(groups.values(), key=lambda group: (not any(p.rank in at_fault for p in group), -len(group)))


def ranks_of(*groups: Sequence[Process]) -> str:
    return short_ranks([process.rank for group in groups for process in group])


def short_ranks(ranks: Sequence[int]) -> str:
    listed = rank_list(ranks)
    return listed if len(listed) <= 24 else f"{len(ranks)} ranks ({rank_spans(ranks)[:12].rpartition(',')[0]},…)"
