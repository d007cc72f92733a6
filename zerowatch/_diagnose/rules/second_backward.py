"""Finds the cause `second-backward` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.emptiness import backward_met_an_empty_tensor
from zerowatch._known.causes import second_backward as known


def _through_two_engines(failure: Failure) -> Finding:
    first = failure.names.site(failure.last_pass.backwards[-2].site)
    return failure.finding(
        "the losses of two engines share a part of one graph",
        modules=[],
        sites=[failure.site("the second backward"), Site.of("the first backward", first)],
        evidence=[f"The other engine's backward{at(first)} had already been through that part."],
        fix=known.DETACH_BETWEEN_MODELS,
        wont_help=["retain_graph=True"],
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    is_refused = "backward through the graph a second time" in failure.message
    if not (is_refused or backward_met_an_empty_tensor(failure)):
        return None
    latest, names = failure.last_pass, failure.names
    calls = latest.backwards
    if len(calls) > 1 and calls[-1].engine != calls[-2].engine:
        return _through_two_engines(failure) if is_refused else None
    if len(calls) > 1 and calls[-2].reached and (is_refused or not calls[-1].reached):
        first = names.site(calls[-2].site)
        why = "torch had freed what it saved" if is_refused else "the second backward found the weights released"
        return failure.finding(
            "backward was called twice for one forward pass",
            modules=[],
            sites=[failure.site("the second backward"), Site.of("the first backward", first)],
            evidence=[
                f"No forward ran between this backward and the one{at(first) or ' before it'}.",
                f"ZeRO-3 gathers a module's weights for backward once for each forward, and {why}.",
            ],
            fix=known.ONE_BACKWARD,
            wont_help=["retain_graph=True"],
        )
    if not is_refused:
        return None
    has_own_forward = len(calls) == 1 and bool(calls[0].site)
    return failure.finding(
        "the loss leads into a graph that an earlier backward has already used",
        confidence="established" if has_own_forward else "likely",
        modules=[],
        sites=[failure.site("the second backward")],
        evidence=["A tensor that was computed before that backward, and not detached, is a part of this loss."],
        fix=known.DETACH if has_own_forward else f"{known.DETACH}; or {known.ONE_BACKWARD}",
        wont_help=["retain_graph=True"],
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=3)
