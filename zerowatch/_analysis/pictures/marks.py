"""The events of a rank that a timeline points at: how it ended, and what the first finding blames."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from zerowatch._faults import broken_traces, is_short_window
from zerowatch._recording.process import Process

if TYPE_CHECKING:
    from zerowatch._analysis.run import Run

_AT_A_FORK = (
    "module-divergence",
    "subset-of-ranks",
    "uneven-batches",
    "unsynced-generation",
    "collective-shape-mismatch",
)


class Mark(NamedTuple):
    position: int
    label: str


def ending_of(run: Run, process: Process) -> Mark | None:
    case, end = run._case, process.stream.end
    ending = case.endings[process.rank]
    if failure := ending.failure:
        aside = " (a consequence)" * failure.is_consequence
        return Mark(failure.origin["event"], f"raised {failure.note['type']}{aside}")
    if process.rank in case.stalled:
        return Mark(end, "no progress since here")
    labels = {
        "signalled": "stopped by the launcher" if ending.by_launcher else f"ended by {ending.signal_name}",
        "exited": f"exited with code {ending.code}",
        "vanished": "the recording ends",
    }
    return Mark(end, labels[ending.how]) if ending.how in labels else None


def cause_of(run: Run, process: Process) -> Mark | None:
    """None where the cause is no single event, such as a tensor that was misplaced from the start."""
    mark = max(_causes(run, process), default=None) if run.findings else None
    if mark is None:
        return None
    confidence = run.findings[0].confidence
    return Mark(mark.position, f"{'' if confidence == 'established' else confidence + ' '}cause: {mark.label}")


def _causes(run: Run, process: Process) -> Iterator[Mark]:
    finding, fork, failure = run.findings[0], run._case.fork, run._case.endings[process.rank].failure
    before = failure.origin["event"] if failure else process.stream.end
    if fork and (finding.cause in _AT_A_FORK or (fork.exception and finding.cause == "rank-raised")):
        for side in (fork.odd, fork.rest):
            if side.process is process and (finding.cause != "rank-raised" or side is fork.odd):
                yield Mark(side.action.moment.position if side.action else side.position, "the ranks part here")
    elif process.rank not in finding.ranks:
        return
    elif finding.cause == "renumbered-while-recording":
        notes = [note for note in process.notes("register") if broken_traces(note) and note["event"] <= before]
        yield from (Mark(note["event"], "hooks registered again") for note in notes)
    elif finding.cause == "short-accumulation-window":
        notes = [note for note in process.notes("open-window") if is_short_window(note) and note["event"] <= before]
        yield from (
            Mark(note["event"], "Trainer ends a step, the engine does not")
            for note in notes[-1 if failure else 0 :][:1]
        )
    elif failure and finding.cause in ("gather-before-release", "gather-while-active"):
        gathers = (position for phase, position in failure.moment.phases if phase["name"] == "gather")
        yield from (Mark(position, "a gather of weights in use") for position in gathers if position >= 0)
    elif failure and finding.cause == "forward-interrupted":
        for index, hold in failure.moment.holds.items():
            if (module := process.names.module(index)).name in finding.modules[:1] and hold.reason == "interrupted":
                yield Mark(hold.position, f"this forward of {module} never ended")
