"""The events of a rank that a timeline points at: how it ended, and what the first finding blames."""

from __future__ import annotations

from typing import NamedTuple

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._read.process import Process


class Mark(NamedTuple):
    position: int
    label: str


def ending_of(analysis: Analysis, process: Process) -> Mark | None:
    case = analysis.case
    end = process.stream.end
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
    if finding is None or not (mark := _start(analysis, finding, process)):
        return None
    heading = "cause" if finding.confidence == "established" else f"{finding.confidence} cause"
    return Mark(mark.position, f"{heading}: {mark.label}")


def _start(analysis: Analysis, finding: Finding, process: Process) -> Mark | None:
    if finding.start:
        return Mark(*finding.start) if finding.start.label and process.rank in finding.ranks else None
    divergence = analysis.case.divergence
    if divergence and finding.step == divergence.step and not analysis.case.own_failures:
        for side in (divergence.odd, divergence.rest):
            if side.process is process:
                return Mark(side.action.moment.position if side.action else side.position, "the ranks part here")
    return None
