"""What the findings from a trainer's logged numbers have in common."""

from __future__ import annotations

from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known import thresholds


def latest_doubts(case: Case, what: notes.DoubtKind) -> list[notes.Doubt]:
    found = (note for note in case.run.first.pinned(notes.Doubt) if note.what == what)
    return list({tuple(note.names): note for note in found}.values())


def open_doubts(case: Case, what: notes.DoubtKind) -> list[notes.Doubt]:
    return [doubt for doubt in latest_doubts(case, what) if not doubt.has_ended]


def span(case: Case, doubt: notes.Doubt) -> int:
    """The steps that it has covered."""
    logged = [] if doubt.has_ended else case.run.first.logged()
    return max([doubt.step, *(note.step for note in logged)]) - doubt.since_step


def has_lasted(case: Case, doubt: notes.Doubt) -> bool:
    """For one that stops all learning. A job that is over has no later step in which it could end."""
    is_over = len(case.ranks_that("completed")) == len(case.run.ranks)
    return doubt.is_lasting or (is_over and span(case, doubt) >= thresholds.STREAK_STEPS)


def doubt_finding(
    case: Case, doubt: notes.Doubt, summary: str, evidence: list[str], fix: str, is_warning: bool
) -> Finding:
    return Finding(
        summary,
        severity="warning" if is_warning else "info",
        ranks=sorted(case.run.ranks),
        step=doubt.since_step,
        sites=[Site.of("the training", case.run.first.names.site(doubt.site))],
        evidence=evidence,
        fix=fix,
        start=Start(0, "") if doubt.since_step == 0 else None,
    )
