"""What the findings about a streak of steps have in common."""

from __future__ import annotations

from zerowatch._diagnose.findings.finding import Finding, Severity, Site, Start
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._format import notes
from zerowatch._read.series import Mask, Rows


def first_streak(case: Case, *kinds: notes.StreakKind) -> Shared[notes.Streak] | None:
    return case.first_shared(notes.Streak, lambda note: note.what in kinds)


def _steps_like(rows: Rows, kind: notes.StreakKind) -> Mask:
    column, value = {
        "skipped": ("skipped", 1),
        "masked": ("tokens", 0),
        "zero-loss": ("grad_norm", 0),
        "zero-norm": ("grad_norm", 0),
        "zero-rate": ("learning_rate", 0),
    }[kind]
    mask: Mask = rows[column] == value
    return mask


def _extent(shared: Shared[notes.Streak]) -> str:
    streak = shared.note
    rows = shared.process.curves(streak.engine)
    rows = rows.where(rows["step"] >= streak.at_step)
    alike = _steps_like(rows, streak.what)
    if len(rows) >= streak.length and alike.all():
        return f"It was so in every recorded step, from {streak.at_step} to {rows['step'][-1]:.0f}."
    text = f"That held for at least {counted(streak.length, 'step')} in a row, from step {streak.at_step}"
    if len(rows) < streak.length:
        return f"{text}."
    return f"{text}, and for {alike.sum()} of the {counted(len(rows), 'recorded step')} since then."


def streak_finding(
    shared: Shared[notes.Streak], summary: str, fix: str, *evidence: str, severity: Severity = "warning"
) -> Finding:
    names = shared.process.names
    streak = shared.note
    return Finding(
        summary,
        ranks=shared.ranks,
        step=streak.at_step,
        model=names.engine_model(streak.engine),
        sites=[Site.of("the backward pass", names.site(streak.site))],
        evidence=[_extent(shared), *evidence],
        fix=fix,
        start=Start(0, "") if streak.is_from_start else None,
        severity=severity,
    )
