"""Finds the cause `not-in-optimizer` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.health.untrained import untrained_finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import not_in_optimizer as known


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    pinned = reversed(process.pinned(notes.UnusedGradient))
    earliest = {(note.engine, group.reason): (note, group) for note in pinned for group in note.groups}
    for note, group in earliest.values():
        yield untrained_finding(
            process,
            note,
            group,
            known.what(group),
            known.WHY[group.reason],
            ranks=case.ranks_with(notes.UnusedGradient),
            fix=known.FIX[group.reason],
        )


RULE = Rule(known.CAUSE, survey=survey, precedence=7, evidence="own")
