"""The events of a rank that a timeline points at: how it ended, and what the first finding blames."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._format import notes
from zerowatch._known.causes import (
    collective_shape_mismatch,
    forward_interrupted,
    gather_before_release,
    gather_while_active,
    module_divergence,
    rank_raised,
    renumbered_while_recording,
    short_accumulation_window,
    subset_of_ranks,
    uneven_batches,
    unsynced_generation,
)
from zerowatch._read.process import Process

_AT_A_DIVERGENCE = {
    known.CAUSE.code
    for known in (module_divergence, subset_of_ranks, uneven_batches, unsynced_generation, collective_shape_mismatch)
}


class Mark(NamedTuple):
    position: int
    label: str


def ending_of(analysis: Analysis, process: Process) -> Mark | None:
    case, end = analysis.case, process.stream.end
    ending = case.endings[process.rank]
    if failure := ending.failure:
        aside = " (a consequence)" if failure.is_consequence else ""
        return Mark(failure.origin.event, f"raised {failure.note.type}{aside}")
    if process.rank in case.stalled:
        return Mark(end, "no progress since here")
    labels = {
        "signalled": "stopped by the launcher" if ending.by_launcher else f"ended by {ending.signal_name}",
        "exited": f"exited with code {ending.code}",
        "vanished": "the recording ends",
    }
    return Mark(end, labels[ending.how]) if ending.how in labels else None


def cause_of(analysis: Analysis, process: Process) -> Mark | None:
    """None where the cause is no single event, such as a tensor that was misplaced from the start."""
    finding = analysis.first_finding
    if finding is None or not (marks := list(_causes(analysis, finding, process))):
        return None
    mark = max(marks)
    heading = "cause" if finding.confidence == "established" else f"{finding.confidence} cause"
    return Mark(mark.position, f"{heading}: {mark.label}")


def _causes(analysis: Analysis, finding: Finding, process: Process) -> Iterator[Mark]:
    divergence, failure = analysis.case.divergence, analysis.case.endings[process.rank].failure
    before = failure.origin.event if failure else process.stream.end
    if divergence and (
        finding.cause in _AT_A_DIVERGENCE or (divergence.exception and finding.cause == rank_raised.CAUSE.code)
    ):
        for side in (divergence.odd, divergence.rest):
            if side.process is process and (finding.cause != rank_raised.CAUSE.code or side is divergence.odd):
                yield Mark(side.action.moment.position if side.action else side.position, "the ranks part here")
    elif process.rank not in finding.ranks:
        return
    elif finding.cause == renumbered_while_recording.CAUSE.code:
        for register in process.notes(notes.Register):
            if register.broken_traces and register.event <= before:
                yield Mark(register.event, "hooks registered again")
    elif finding.cause == short_accumulation_window.CAUSE.code:
        windows = filter(short_accumulation_window.is_short, process.notes(notes.OpenWindow))
        if events := [window.event for window in windows if window.event <= before]:
            yield Mark(events[-1] if failure else events[0], "Trainer ends a step, the engine does not")
    elif failure and finding.cause in (gather_before_release.CAUSE.code, gather_while_active.CAUSE.code):
        gathers = (position for phase, position in failure.moment.phases if phase.name == "gather")
        yield from (Mark(position, "a gather of weights in use") for position in gathers if position >= 0)
    elif failure and finding.cause == forward_interrupted.CAUSE.code:
        for index, hold in failure.moment.holds.items():
            if (module := process.names.module(index)).name in finding.modules[:1] and hold.reason == "interrupted":
                yield Mark(hold.position, f"this forward of {module} never ended")
