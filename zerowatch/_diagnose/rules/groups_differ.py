"""Finds the cause `groups-differ` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import LONGER_TIMEOUT
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, rank_spans
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import groups_differ as known
from zerowatch._read.names import expand


def survey(case: Case) -> Iterator[Finding]:
    difference = case.group_difference
    if difference is None or case.killed:
        return
    process, call = difference.process, difference.call
    site = process.names.site(call.site)
    members = f"[{rank_spans(expand(call.ranks))}]" if call.ranks else "..."
    failure = next(iter(case.failures), None)
    yield Finding(
        "ranks did not make the same calls to new_group",
        symptom=case.collective_symptom,
        confidence="established" if difference.is_waiting_in_it else "likely",
        ranks=sorted({process.rank, difference.other.rank}),
        step=call.step,
        sites=[Site.of("the call", site)],
        error=failure.headline if failure else None,
        evidence=[
            f"Rank {process.rank} called new_group({members}){at(site)}, and rank {difference.other.rank} did not.",
            "torch names each group by counting these calls, so from there on the two wait under different names.",
        ],
        fix=known.CALL_EVERYWHERE,
        wont_help=[LONGER_TIMEOUT],
    )


RULE = Rule(known.CAUSE, survey=survey, precedence=1)
