"""Ranks did not make the same calls to `new_group`.

torch names a process group by counting the calls to `new_group`. A rank that skips one, because it is not a member,
gives every later group another name than its peers do. They then wait for each other in different places, at once on
gloo and at the group's first collective on NCCL.

**Fix.** Call every `new_group` on every rank, members or not, with the same ranks and in the same order.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import LONGER_TIMEOUT
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, rank_spans
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._read.names import expand


def survey(case: Case) -> Iterator[Finding]:
    difference = case.group_difference
    if difference is None or case.killed:
        return
    process = difference.process
    call = difference.call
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
            "torch numbers the groups by counting these calls, so from there on the ranks wait in different ones.",
        ],
        fix="call every new_group on every rank, members or not, with the same ranks and in the same order",
        wont_help=[LONGER_TIMEOUT],
    )


CAUSE = Cause("groups-differ", __doc__, symptoms=("collective-timeout",), law=Law.SAME_BUILD, survey=survey)
