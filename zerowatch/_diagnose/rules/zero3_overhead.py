"""Finds the cause `zero3-overhead` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.resources.overheads import overheads
from zerowatch._diagnose.resources.times import clock_of, steady
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import zero3_overhead as known

_FEWEST_STEPS, _LEAST_SHARE = 4, 0.1


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    rows = steady(process.usage())
    if len(rows) < _FEWEST_STEPS or case.ranks_that("raised", "signalled", "exited", "vanished") or case.stalled:
        return
    for overhead in overheads(process):
        if overhead.share >= _LEAST_SHARE:
            yield Finding(
                overhead.what,
                severity="info",
                ranks=sorted(case.run.ranks),
                evidence=[f"{overhead.measured} takes {overhead.share:.0%} of the time, by {clock_of(rows)}."],
                fix=overhead.fix,
            )


RULE = Rule(known.CAUSE, survey=survey, precedence=9)
