"""Backward ran through one forward pass twice.

ZeRO-3 gathers a module's weights for backward once for each forward. A second backward over a retained graph finds
them released. Without `retain_graph`, torch refuses it first. The same happens when a tensor of an earlier step, such
as a hidden state or a running loss, is still attached to its graph and enters this step's loss.

**Fix.** Add the losses and call backward once, or run a forward for each. Detach whatever is carried from step to
step.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.one_backward import SecondBackward
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._known.advice import either

_REFUSED = "backward through the graph a second time"
_ONE_BACKWARD = "add the losses and call backward once; or run a forward of its own for each"
_DETACH = "detach() whatever is carried from one pass to the next, such as a hidden state, a cache or a running loss"


def _through_two_engines(failure: Failure) -> Finding:
    first = failure.names.site(failure.last_pass.backwards[-2].site)
    return failure.finding(
        "the losses of two engines share a part of one graph",
        modules=[],
        sites=[failure.site("the second backward"), Site.of("the first backward", first)],
        evidence=[f"The other engine's backward{at(first)} had already been through that part."],
        fix="detach() one model's output before the other gets it; or run a forward of its own for each loss",
        wont_help=["retain_graph=True"],
    )


def refine(case: Case, failure: Failure, breach: SecondBackward) -> Finding | None:
    is_refused = _REFUSED in failure.message
    if breach.first.engine != breach.second.engine:
        is_shared = is_refused or not set(breach.first.reached).isdisjoint(breach.second.reached)
        return _through_two_engines(failure) if is_shared else None
    if breach.second.reached and not is_refused:
        return None
    first = failure.names.site(breach.first.site)
    return failure.finding(
        "backward was called twice for one forward pass",
        modules=[],
        sites=[failure.site("the second backward"), Site.of("the first backward", first)],
        evidence=[
            f"No forward ran between this backward and the one{at(first) or ' before it'}.",
            "ZeRO-3 gathers a module's weights for backward once for each forward, and the first had released them.",
        ],
        fix=_ONE_BACKWARD,
        wont_help=["retain_graph=True"],
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    calls = failure.last_pass.backwards
    if _REFUSED not in failure.message or (len(calls) > 1 and calls[-2].reached):
        return None
    has_own_forward = len(calls) == 1 and bool(calls[0].site)
    return failure.finding(
        "the loss leads into a graph that an earlier backward has already used",
        confidence="established" if has_own_forward else "likely",
        modules=[],
        sites=[failure.site("the second backward")],
        evidence=["A tensor that was computed before that backward, and not detached, is a part of this loss."],
        fix=_DETACH if has_own_forward else either(_DETACH, _ONE_BACKWARD),
        wont_help=["retain_graph=True"],
    )


CAUSE = Cause(
    "second-backward",
    __doc__,
    symptoms=("backward-size-zero",),
    law=Law.ONE_BACKWARD,
    refines={SecondBackward: refine},
    wording=_REFUSED,
    explain=explain,
    is_always_seen=True,
)
