"""A swallowed exception skipped a module's release.

ZeRO-3 releases a module's weights in a hook after its forward. An exception skips that hook. If the job catches it,
as code that skips out-of-memory batches does, the module counts as active from then on, and the next
`GatheredParameters` cannot free its weights.

**Fix.** Call `engine.empty_partition_cache()` in the `except` block. All ranks must skip the same batch.
"""

from __future__ import annotations

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure, headline
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.holding import find_holding
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import at


def explain(case: Case, failure: Failure) -> Finding | None:
    holding = find_holding(failure)
    if holding is None or holding.hold is None or holding.reason != "interrupted":
        return None
    evidence = [
        f"{holding.introduction} Its {'backward' if holding.hold.was_abandoned else 'forward'} began at step "
        f"{holding.hold.step}, and never ended."
    ]
    sites = [failure.site("the gather")]
    fix = "call engine.empty_partition_cache() after catching the exception, on every rank"
    for exception in failure.swallowed(holding.hold.position)[:1]:
        is_unwinding = any(earlier["message"] == exception["message"] for earlier in failure.note["earlier"])
        evidence.append(f"It raised{at(exception['site'])}: {headline(exception)}")
        evidence.append(
            f"That {'left the gather' if is_unwinding else 'was caught'}, with the hook that releases the "
            "weight skipped."
        )
        sites.insert(0, Site.of("the exception", exception["site"]))
        fix = "deal with that first exception; the failed gather only follows from it" if is_unwinding else fix
    return holding.finding(
        f"an exception interrupted {holding.module}, whose weight was never released",
        confidence="established" if len(sites) > 1 else "likely",
        sites=sites,
        evidence=evidence,
        fix=fix,
        wont_help=["setting modifier_rank", "torch.cuda.empty_cache()"],
    )


RULE = Rule("forward-interrupted", __doc__, ("active-sub-modules",), explain)
