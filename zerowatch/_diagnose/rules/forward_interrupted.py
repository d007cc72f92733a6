"""Finds the cause `forward-interrupted` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure, headline
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.holding import find_holding
from zerowatch._known.causes import forward_interrupted as known


def explain(case: Case, failure: Failure) -> Finding | None:
    holding = find_holding(failure)
    if holding is None or holding.hold is None or holding.reason != "interrupted":
        return None
    evidence = [
        f"{holding.introduction} Its {'backward' if holding.hold.was_abandoned else 'forward'} began at step "
        f"{holding.hold.step}, and never ended."
    ]
    sites = [failure.site("the gather")]
    fix = known.EMPTY_THE_CACHE_ON_EVERY_RANK
    if swallowed := failure.swallowed(holding.hold.position):
        exception = swallowed[0]
        is_unwinding = any(earlier.message == exception.message for earlier in failure.note.earlier)
        evidence.append(f"It raised{at(exception.site)}: {headline(exception)}")
        evidence.append(
            f"That {'left the gather' if is_unwinding else 'was caught'}, with the hook that releases the "
            "weight skipped."
        )
        sites.insert(0, Site.of("the exception", exception.site))
        if is_unwinding:
            fix = known.FIX_THE_FIRST_ERROR
    return holding.finding(
        f"an exception interrupted {holding.module}, whose weight was never released",
        confidence="established" if swallowed else "likely",
        sites=sites,
        evidence=evidence,
        fix=fix,
        wont_help=["setting modifier_rank", "torch.cuda.empty_cache()"],
    )


RULE = Rule(known.CAUSE, explain=explain)
