"""What each side did just before and after the ranks diverged."""

from __future__ import annotations

from collections import deque

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.model.ranks.divergence_kinds import RankGroup
from zerowatch._diagnose.model.replay.actions import Action, actions, describe_collective
from zerowatch._diagnose.model.replay.moment import lead_up
from zerowatch._format import layout
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Bar, Figure
from zerowatch._read.process import Process

_BEFORE = 5
_AFTER = 8
_ROW_HEIGHT = 23


def _label(action: Action) -> str:
    if action.module is None:
        what = describe_collective(action.moment.process, action.code)
    else:
        what = f"{layout.ENTRIES[action.kind]} {action.module}"
        if action.grad is False:
            what += " without gradients"
    phases = action.moment.extra_phases
    return f"{phases[-1]}: {what}" if phases else what


def _around(side: RankGroup) -> tuple[list[str], list[str]]:
    process = side.process
    position = side.action.moment.position if side.action else side.position
    chapters = lead_up(process, position, steps_back=1)
    chapters += [chapter for chapter in process.stream.chapters(position) if chapter.number == chapters[-1].number + 1]
    before: deque[Action] = deque(maxlen=_BEFORE)
    after: list[str] = []
    for action in actions(process, chapters):
        if action.moment.position < position:
            before.append(action.frozen())
        elif len(after) < _AFTER:
            after.append(_label(action))
        else:
            break
    else:
        if chapters[-1] is process.stream.tail:
            after.append("(nothing more was recorded)")
    return list(map(_label, before)), after[:_AFTER]


def _without_a_divergence(analysis: Analysis) -> Figure:
    recording = analysis.run
    alignment = analysis.case.alignment
    if len(recording.ranks) < 2:
        return canvas.nothing("No divergence to show", "Only one rank has a recording.")
    if alignment.lost_conflict:
        return canvas.nothing("The divergence cannot be shown", "The ranks differed, but those events are overwritten.")
    if alignment.conflict:
        return canvas.nothing("No divergence to show", "The ranks' collectives differ only after a rank's own error.")
    why = "No two ranks issued different collectives, as far as each got."
    if recording.missing:
        why += f" There is no recording of {canvas.short_ranks(recording.missing)}."
    return canvas.nothing("No divergence found", why)


def draw(analysis: Analysis, _: list[Process]) -> Figure:
    divergence = analysis.case.divergence
    if divergence is None:
        return _without_a_divergence(analysis)
    sides = sorted((divergence.odd, divergence.rest), key=lambda side: side.ranks[0])
    others = sorted(
        {rank for side in divergence.sides for rank in side.ranks} - {*divergence.odd.ranks, *divergence.rest.ranks}
    )
    caption = "Module entries and collectives, from the top down."
    if others:
        caption += f" Not shown: {canvas.short_ranks(others)}, which did something else again."
    earlier = []
    first = []
    later = []
    headings = []
    for column, (side, other) in enumerate(zip(sides, sides[::-1], strict=True)):
        before, after = _around(side)
        bars = [Bar(row, column, column + 0.98, f" {x}", x) for row, x in enumerate(before + after, -len(before))]
        earlier += bars[: len(before)]
        first += bars[len(before) :][:1]
        later += bars[len(before) + 1 :]
        headings.append(f"<b>{canvas.short_ranks(side.ranks)}</b><br>{canvas.text(side.describe(other), 64)}")
    top = min(bar.row for bar in earlier + first) - 2.4
    bottom = max(bar.row for bar in earlier + first + later) + 0.6
    figure = canvas.canvas(f"The ranks part at step {divergence.step}", caption, int((bottom - top) * _ROW_HEIGHT))
    canvas.add_bars(figure, "before", canvas.GREY, earlier, anchor="start")
    canvas.add_bars(figure, "the first difference", canvas.YELLOW, first, anchor="start")
    canvas.add_bars(figure, "after", canvas.BLUE, later, anchor="start")
    for column, heading in enumerate(headings):
        figure.add_annotation(
            x=column, y=top, text=heading, xanchor="left", yanchor="top", align="left", showarrow=False
        )
    figure.update_layout(legend_y=-0.02, margin_b=52, height=figure.layout.height - 40)
    figure.update_xaxes(visible=False, range=[0, 2], fixedrange=True)
    return figure.update_yaxes(visible=False, range=[bottom, top], fixedrange=True)
