"""A swallowed exception skipped a module's release.

ZeRO-3 releases a module's weights in a hook after its forward. An exception skips that hook. If the job catches it,
as code that skips out-of-memory batches does, the module counts as active from then on, and the next
`GatheredParameters` cannot free its weights.

**Fix.** Call `engine.empty_partition_cache()` in the `except` block. All ranks must skip the same batch.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import FreedInUse
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure, headline


def refine(case: Case, failure: Failure, breach: FreedInUse) -> Finding | None:
    holding = breach.holding
    if holding.hold is None or holding.reason != "interrupted":
        return None
    evidence = [
        f"{holding.introduction} Its {'backward' if holding.hold.was_abandoned else 'forward'} began at step "
        f"{holding.hold.step}, and never ended."
    ]
    sites = [failure.site("the gather")]
    fix = "call engine.empty_partition_cache() after catching the exception, on every rank"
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
            fix = "deal with that first exception; the failed gather only follows from it"
    summary = f"an exception interrupted {holding.module}, whose weight was never released"
    finding = holding.finding(summary, evidence, fix, ["setting modifier_rank", "torch.cuda.empty_cache()"])
    finding.confidence = "established" if swallowed else "likely"
    finding.sites = sites
    finding.start = Start(holding.hold.position, f"this pass of {holding.module} never ended")
    return finding


CAUSE = Cause(
    "forward-interrupted",
    __doc__,
    symptoms=("active-sub-modules",),
    law=Law.WHOLE_WEIGHTS,
    refines={FreedInUse: refine},
)
