"""Each coordinator's trace mode over the steps, with the hook registrations that can spoil a trace."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.wording import at, line_of
from zerowatch._format import notes
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Bar, Figure, text
from zerowatch._read.process import Process

_MOST_GROUPS = 4
_MOST_CHANGES = 300
_ROW_HEIGHT = 48
_MODES = {
    "RECORD": ("RECORD: learning the order", canvas.YELLOW),
    "COMPLETE": ("COMPLETE: prefetching", canvas.GREEN),
    "INVALID": ("INVALID: no prefetch", canvas.PINK),
    "unknown": ("not known: overwritten", canvas.GREY),
}


class _Steps:
    """Places an event within its step, so that several changes in one step stay apart."""

    def __init__(self, process: Process) -> None:
        self._bounds: dict[int, tuple[int, int]] = {}
        for chapter in process.stream.chapters():
            self._bounds[chapter.step] = self._bounds.get(chapter.step, (chapter.first,))[0], chapter.end
        tail = process.stream.tail
        self.end = tail.step + (self._bounds[tail.step][0] < tail.end)

    def at(self, note: notes.Note) -> float:
        first, end = self._bounds.get(note.step, (note.event, note.event))
        return float(note.step + min(1, max(0, note.event - first) / max(1, end - first)))


def _behaviour(process: Process) -> Hashable:
    return tuple((note.step, note.engine, note.mode) for note in process.notes(notes.Trace)[-_MOST_CHANGES:])


def _segments(process: Process, changes: list[notes.Trace], steps: _Steps, row: int) -> list[tuple[str, Bar]]:
    oldest = process.oldest_note()
    ends = [note for note in process.notes(notes.Destroy) if note.engine == changes[0].engine]
    segments = []
    followers: list[notes.Note | None] = [*changes[1:], next(iter(ends), None)]
    for note, following in zip(changes, followers, strict=True):
        start = steps.at(note)
        end = steps.at(following) if following else steps.end
        hover = f"{note.mode} from step {note.step}, by {note.by}{at(process.names.site(note.site))}"
        # Of the notes that the ring has lost, only the first of each kind is left: any changes may have followed it.
        is_sure = oldest is None or note.number >= oldest.number
        is_sure |= following is not None and following.number == note.number + 1
        mode = note.mode if is_sure and note.mode in _MODES else "unknown"
        label = note.mode if is_sure else f"last seen: {note.mode}"
        if not is_sure:
            hover += ". Later changes may be lost"
        segments.append((mode, Bar(row, start, end, label, hover)))
    return segments


def _registrations(process: Process, engine: int, steps: _Steps, row: int) -> Iterator[tuple[float, float, str]]:
    for note in process.notes(notes.Register)[-_MOST_CHANGES:]:
        if engine not in (note.engine, *(trace.engine for trace in note.broken_traces)):
            continue
        line = line_of(process.names.site(note.site))
        whose = "" if note.engine == engine else " for another engine"
        hover = f"hooks registered{whose} at step {note.step}{f', {line}' if line else ''}"
        yield steps.at(note), row - 0.4, text(hover)


def draw(analysis: Analysis, processes: list[Process]) -> Figure:
    groups = [group for group in canvas.alike(analysis, processes, _behaviour) if group[0].last(notes.Trace)]
    if not groups:
        return canvas.nothing("No trace modes", "No ZeRO-3 coordinator was seen to begin a trace.")
    segments: list[tuple[str, Bar]] = []
    labels: list[str] = []
    registrations: list[tuple[float, float, str]] = []
    low = 0.0
    high = 1.0
    for group in groups[:_MOST_GROUPS]:
        process = group[0]
        steps = _Steps(group[0])
        changes = process.notes(notes.Trace)
        registered = process.notes(notes.Register)
        for of_one_kind in (changes, registered):
            if len(of_one_kind) > _MOST_CHANGES:
                low = max(low, steps.at(of_one_kind[-_MOST_CHANGES]))
        high = max(high, steps.end)
        by_coordinator: dict[tuple[int, str], list[notes.Trace]] = defaultdict(list)
        for change in changes:
            by_coordinator[change.engine, change.coordinator].append(change)
        for (engine, coordinator), own in by_coordinator.items():
            segments += _segments(process, own[-_MOST_CHANGES - 1 :], steps, len(labels))
            registrations += _registrations(process, engine, steps, len(labels))
            model = process.names.engine_model(engine) or f"engine {engine}"
            which = "" if coordinator == "main" else f", {coordinator}"
            labels.append(f"{text(canvas.ranks_of(group))} <br>{text(model + which, 36)} ")
    caption = "ZeRO-3 records the order of the modules once, and prefetches weights for as long as that order holds."
    if low > 0:
        caption += f" Only the last {_MOST_CHANGES} changes are shown."
    if groups[_MOST_GROUPS:]:
        caption += f" Not shown: {canvas.ranks_of(*groups[_MOST_GROUPS:])}."
    figure = canvas.canvas("Trace mode over the steps", caption, 12 + len(labels) * _ROW_HEIGHT)
    segments = canvas.legible(segments, high - low)
    for mode, (name, colour) in _MODES.items():
        canvas.add_bars(figure, name, colour, [bar for its_mode, bar in segments if its_mode == mode])
    figure.update_traces(width=0.6)
    if registrations:
        x, y, hovers = zip(*registrations, strict=True)
        marker = {"symbol": "triangle-down", "size": 9, "color": canvas.INK}
        figure.add_scatter(
            x=x, y=y, hovertext=hovers, hoverinfo="text", name="hooks registered", mode="markers", marker=marker
        )
    figure.update_xaxes(title_text="step", range=[low, high], showgrid=True, dtick=1 if high - low < 16 else None)
    rows = list(range(len(labels)))
    return figure.update_yaxes(range=[len(rows) - 0.5, -0.65], tickvals=rows, ticktext=labels, fixedrange=True)
