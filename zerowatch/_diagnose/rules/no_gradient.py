"""Finds the cause `no-gradient` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.health.untrained import untrained_finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import no_gradient as known


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    latest = {note.engine: note for note in process.pinned(notes.NoGradient)}
    for note in latest.values():
        for group in note.groups:
            yield untrained_finding(
                process,
                note,
                group,
                known.what(group),
                known.WHY[group.reason],
                severity="warning" if known.is_serious(group) else "info",
                ranks=case.ranks_with(notes.NoGradient),
                fix=known.FIX[group.reason],
            )


RULE = Rule(known.CAUSE, survey=survey, precedence=7)
