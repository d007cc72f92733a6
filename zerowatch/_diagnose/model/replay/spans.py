"""A stretch of a rank's events as nested spans."""

from __future__ import annotations

from dataclasses import dataclass

from zerowatch._diagnose.model.replay.moment import replay
from zerowatch._format import layout
from zerowatch._format.layout import split_code
from zerowatch._read.process import Process
from zerowatch._read.stream import Chapter

_BEGINS = {**layout.ENTRIES, layout.PHASE: "phase"}
_ENDS = {**layout.EXITS, layout.PHASE_END: "phase", layout.PHASE_RAISED: "phase"}


@dataclass
class Span:
    kind: str  # forward, backward, recompute or phase
    index: int  # of the module or the phase
    step: int
    start: int
    end: int
    has_exit: bool = False
    has_raised: bool = False


def spans_of(process: Process, chapters: list[Chapter]) -> list[Span]:
    """A module with no exit is cut off where its pass is over, or it would cover the passes that follow."""
    first = chapters[0]
    last = chapters[-1].end
    spans = [Span("phase", number, first.step, first.first, last) for number in first.phases]
    unfinished = spans[:]

    def cut_off(position: int, *kinds: str, since: int = 0) -> None:
        for span in [span for span in unfinished if span.kind in kinds and span.start >= since]:
            span.end = position
            unfinished.remove(span)

    for moment, code in replay(process, chapters):
        kind, index, _ = split_code(code)
        if kind == layout.PASS:
            cut_off(moment.position, "forward")
        elif kind in _BEGINS:
            if kind == layout.BACKWARD:
                cut_off(moment.position, "recompute")
            spans.append(Span(_BEGINS[kind], index, moment.step, moment.position, last))
            unfinished.append(spans[-1])
        elif kind in _ENDS:
            span = next((s for s in reversed(unfinished) if (s.kind, s.index) == (_ENDS[kind], index)), None)
            if span:
                span.end = moment.position + 1
                span.has_exit = True
                span.has_raised = kind == layout.PHASE_RAISED
                unfinished.remove(span)
                if span.kind == "phase":
                    cut_off(moment.position, "forward", "backward", "recompute", since=span.start)
    return spans
