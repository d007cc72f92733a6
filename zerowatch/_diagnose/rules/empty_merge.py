"""Finds the cause `empty-merge` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import empty_merge as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := case.first_shared(notes.EmptyMerge):
        note = shared.note
        yield Finding(
            known.WHAT,
            severity="warning",
            ranks=shared.ranks,
            step=note.step,
            modules=note.modules,
            sites=[Site.of("the merge", shared.process.names.site(note.site))],
            evidence=[
                f"The base weights of {counted(note.count, 'layer')} were partitioned, such as {note.modules[0]}."
            ],
            fix=known.FIX,
        )


RULE = Rule(known.CAUSE, survey=survey, precedence=4, evidence="own")
