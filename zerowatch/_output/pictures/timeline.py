"""Phases and modules of each group of ranks, around the first finding."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.causes import renumbered_while_recording
from zerowatch._diagnose.model.replay.spans import Span, spans_of
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Bar, Figure, text
from zerowatch._output.pictures.marks import Mark, cause_of, ending_of
from zerowatch._read.files import kinds
from zerowatch._read.process import Process
from zerowatch._read.stream import Chapter

_MOST_GROUPS = 4
_MOST_EVENTS = 6000
_MOST_BARS = 500
_MOST_LEVELS = 6
_ROW_HEIGHT = 22
_NAMED = "named in the finding"
_COLOURS = {
    "phase": canvas.GREY,
    "forward": canvas.BLUE,
    "backward": canvas.GREEN,
    "recompute": canvas.PURPLE,
    _NAMED: canvas.YELLOW,
}


class _Window:
    """The part of one rank's stream that is drawn. Positions count from the start of its first step."""

    def __init__(self, analysis: Analysis, process: Process, steps: range, is_chosen: bool) -> None:
        self.process = process
        self.ending = ending_of(analysis, process)
        self.cause = cause_of(analysis, process)
        chapters = [chapter for chapter in process.stream.chapters() if chapter.step in steps]
        self.origin, end = (chapters[0].first, chapters[-1].end) if chapters else (0, 0)
        inside = [mark.position for mark in (self.ending, self.cause) if mark and self.origin <= mark.position <= end]
        anchor = self.origin if is_chosen else end
        if inside:
            # A divergence is followed by whatever the ranks did until they noticed, which is of less interest.
            anchor = inside[-1] if analysis.case.divergence else inside[0]
        self.end = min(end, max(anchor + _MOST_EVENTS // 4, self.origin + _MOST_EVENTS))
        self.first = max(self.origin, self.end - _MOST_EVENTS)
        self.is_cut = (self.first, self.end) != (self.origin, end)
        self.chapters: list[Chapter] = [c for c in chapters if c.end >= self.first and c.first <= self.end]

    def behaviour(self) -> Hashable:
        codes = np.concatenate([np.zeros(0, np.uint64), *map(self.process.stream.codes, self.chapters)])
        modules = codes[kinds(codes) <= layout.RECOMPUTE_END]
        phases = [
            self.process.names.phase(code >> layout.INDEX_SHIFT).name
            for code in codes[kinds(codes) == layout.PHASE].tolist()
        ]
        return hash(modules.tobytes()), tuple(phases), self.ending and self.ending.label

    def spans(self) -> list[Span]:
        spans = spans_of(self.process, self.chapters) if self.chapters else []
        return [span for span in spans if span.end > self.first and span.start < self.end]


def _steps(analysis: Analysis, processes: list[Process], chosen: int | None) -> range:
    tails = [process.stream.tail for process in processes]
    last = max(tail.step - (tail.first == tail.end and tail.step > 0) for tail in tails)
    if chosen is not None:
        if not 0 <= chosen <= max(tail.step for tail in tails):
            raise UnreadableInput(f"there is no step {chosen}; the steps are 0 to {max(t.step for t in tails)}")
        return range(chosen, chosen + 1)
    step = analysis.first_finding.step if analysis.first_finding else None
    step = last if step is None else step
    has_ended_next = analysis.diagnosis.outcome != "completed" and last == step + 1
    return range(max(0, step - 1), step + 1 + has_ended_next)


def _named(analysis: Analysis) -> list[str]:
    """The module that the first finding is about. Those of a renumbering are only examples."""
    finding = analysis.first_finding
    if finding is None or finding.cause == renumbered_while_recording.CAUSE.code:
        return []
    return [finding.modules[0]] if finding.modules and finding.modules[0] else []


def _levels(process: Process, spans: list[Span]) -> dict[int, int]:
    """Module index -> how many of its ancestors ran. Containers such as a ModuleList never do, and get no row."""
    modules = {span.index: process.names.module(span.index) for span in spans if span.kind != "phase"}
    ran = {(module.model, module.name) for module in modules.values()}
    return {
        index: sum((module.model, ".".join(parts[:length])) in ran for length in range(len(parts)))
        for index, module in modules.items()
        for parts in [module.name.split(".") if module.name else []]
    }


def _bars(window: _Window, placed: list[tuple[str, int, str, str, Span]]) -> list[tuple[str, Bar]]:
    bars = []
    for kind, row, label, what, span in placed:
        start = max(span.start, window.first) - window.origin
        end = min(span.end, window.end) - window.origin
        hover = f"{what}, step {span.step}, event {span.start}"
        if not span.has_exit:
            hover += ", no exit"
        bars.append((kind, Bar(row, start, end, label, hover)))
    return bars


def _rows(window: _Window, named: list[str]) -> tuple[list[tuple[str, Bar]], bool]:
    """Each bar with its kind, in rows from 0, and whether any modules were left out."""
    names = window.process.names
    spans = window.spans()
    phases = [span for span in spans if span.kind == "phase" and names.phase(span.index).name != "train"]
    levels = _levels(window.process, spans)
    calls = Counter(levels[span.index] for span in spans if span.kind != "phase")
    depth = max(1, *(n for n in range(_MOST_LEVELS + 1) if sum(calls[level] for level in range(n)) <= _MOST_BARS))
    placed: list[tuple[str, int, str, str, Span]] = []
    around: list[int] = []
    for span in phases[-_MOST_BARS:]:
        around = [end for end in around if end > span.start]
        name = names.phase(span.index).name
        if len(around) < 2:
            placed.append(("phase", len(around), name, name, span))
        around.append(span.end)
    top = max((row for _, row, *_ in placed), default=-1) + 1
    is_thinned = False
    for span in spans:
        if span.kind != "phase":
            module = names.module(span.index)
            level = levels[span.index]
            if level < depth or module.name in named:
                label = ".".join(module.name.split(".")[-2:]) or module.kind
                kind = _NAMED if module.name in named else span.kind
                placed.append((kind, top + min(level, depth), label, f"{span.kind} of {module} ({module.kind})", span))
            else:
                is_thinned = True
    return _bars(window, placed), is_thinned


def _point_at(figure: Figure, window: _Window, mark: Mark, colour: str, rows: tuple[float, float], row: float) -> None:
    position = min(max(mark.position, window.first), window.end)
    label = mark.label
    if position == mark.position:
        x = position - window.origin
        line = {"color": colour, "width": 2}
        figure.add_shape(type="line", x0=x, x1=x, y0=min(row, rows[0]), y1=max(row, rows[1]), line=line)
    else:
        step = window.process.stream.chapter_at(mark.position).step
        label = f"← earlier, step {step}: {label}" if mark.position < position else f"later, step {step}: {label} →"
    figure.add_annotation(
        x=position - window.origin,
        y=row,
        text=f"<b>{text(label, 90)}</b>",
        font={"color": colour, "size": 11},
        xanchor="right" if position - window.first > (window.end - window.first) / 2 else "left",
        showarrow=False,
    )


def _caption(windows: list[_Window], is_thinned: bool, groups: list[list[Process]]) -> str:
    caption = "Events in order, not to scale in time. A module is drawn under the one that contains it."
    if sum(map(len, groups)) > 1:
        caption += " Ranks that behaved alike share a lane."
    if is_thinned:
        caption += " Deeper modules are left out."
    if any(window.is_cut for window in windows):
        caption += f" Cut to {_MOST_EVENTS:,} events a rank."
    if groups[_MOST_GROUPS:]:
        caption += f" Not shown: {canvas.ranks_of(*groups[_MOST_GROUPS:])}."
    return caption


def _mark_lane(figure: Figure, window: _Window, top: float, height: float) -> None:
    rows = top - 0.5, top + height - 0.5
    for mark, colour, row in ((window.cause, canvas.AMBER, top - 1), (window.ending, canvas.RED, top + height)):
        if mark and window.chapters:
            _point_at(figure, window, mark, colour, rows, row)


def _set_event_axis(figure: Figure, by_kind: dict[str, list[Bar]], windows: list[_Window], step: int) -> None:
    starts = [bar.start for bars in by_kind.values() for bar in bars]
    low = min([*starts, *(mark.x for mark in figure.layout.annotations)])
    high = max(window.end - window.origin for window in windows)
    figure.update_xaxes(title_text=f"events since step {step} began", range=[low, high + (high - low) / 100])


def draw(analysis: Analysis, processes: list[Process], step: int | None = None) -> Figure:
    steps = _steps(analysis, processes, step)
    windows = {process: _Window(analysis, process, steps, step is not None) for process in processes}
    groups = canvas.alike(analysis, processes, lambda process: windows[process].behaviour())
    span_of_steps = f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"
    named = _named(analysis)
    lanes = []
    for group in groups[:_MOST_GROUPS]:
        window = next((windows[process] for process in group if windows[process].cause), windows[group[0]])
        lanes.append((group, window, *_rows(window, named)))
    if not any(bars for _, _, bars, _ in lanes):
        return canvas.nothing("No timeline", f"No module call or phase was recorded in {span_of_steps}.")

    caption = _caption([window for _, window, *_ in lanes], any(lane[-1] for lane in lanes), groups)
    heights = [max((bar.row for _, bar in bars), default=0) + 1 for _, _, bars, _ in lanes]
    total = sum(heights) + 2.5 * len(lanes)
    figure = canvas.canvas(f"Timeline of {span_of_steps}", caption, int(total * _ROW_HEIGHT))
    by_kind: dict[str, list[Bar]] = defaultdict(list)
    top = 1.0
    ticks = []
    extent = max(window.end - window.first for _, window, *_ in lanes)
    for (_, window, bars, _), height in zip(lanes, heights, strict=True):
        for kind, bar in canvas.legible(bars, extent):
            by_kind[kind].append(bar._replace(row=bar.row + top))
        _mark_lane(figure, window, top, height)
        ticks.append(top + (height - 1) / 2)
        top += height + 2.5
    for kind, colour in _COLOURS.items():
        canvas.add_bars(figure, f"{named[0]} ({kind})" if kind == _NAMED and named else kind, colour, by_kind[kind])
    _set_event_axis(figure, by_kind, [window for _, window, *_ in lanes], steps[0])
    labels = [f"{text(canvas.ranks_of(group))} " for group, *_ in lanes]
    return figure.update_yaxes(range=[total - 0.5, -0.6], tickvals=ticks, ticktext=labels, fixedrange=True)
