"""Finds the cause `autograd-state` in a recording."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.replay.passes import last_site_without_gradients
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import autograd_state as known


def _inference_tensor(failure: Failure) -> Finding:
    made = next((tensor for _, tensor in failure.tensors() if tensor.autograd == "inference"), None)
    what = "A tensor"
    if made:
        aliases = failure.names.parameter(made.parameter)
        what = aliases[0].name if aliases else made.state or f"`{made.name}`"
    sites = [failure.site()]
    evidence = [f"{what} was made under torch.inference_mode(), and is now used outside it."]
    if site := last_site_without_gradients(failure.process, failure.origin.event):
        sites.insert(0, Site.of("the last pass without gradients", failure.names.site(site)))
    if made and made.parameter is not None:
        evidence.append("ZeRO-3 makes its whole weights during a pass, and keeps some for the next.")
    summary = "a tensor from inference mode was used in training"
    return failure.finding(summary, sites=sites, evidence=evidence, fix=known.USE_NO_GRAD)


def _changed_since_it_was_saved(failure: Failure) -> Finding:
    evidence, fix = ["Backward needed its earlier values."], known.FIND_THE_OPERATION
    if failure.last_pass.has_stepped:
        evidence.append("The optimizer stepped between that forward pass and this backward.")
        fix = known.STEP_LAST
    elif failure.module:
        evidence.append(f"The last module that backward had entered is {failure.module}.")
    return failure.finding(
        "a tensor was changed in place after the forward pass had saved it", evidence=evidence, fix=fix
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.note.type != "RuntimeError":
        return None
    if re.search("[Ii]nference tensor", failure.message):
        return _inference_tensor(failure)
    if "has been modified by an inplace operation" in failure.message:
        return _changed_since_it_was_saved(failure)
    if "is a view and its base or another view" in failure.message:
        evidence = ["torch cannot follow such a change for the views that chunk, split or unbind return."]
        return failure.finding("the base of a view was changed in place", evidence=evidence, fix=known.OUT_OF_PLACE)
    if "is a view and is being modified inplace" in failure.message:
        evidence = ["The tensor is the output of a custom autograd function, and torch forbids changing that."]
        if re.search("BackwardFunction|BackwardHookFunction|ZeroStage3", failure.message):
            evidence.append("ZeRO-3 puts such functions around modules, so the same line may work without DeepSpeed.")
        return failure.finding("a module's result was changed in place", evidence=evidence, fix=known.OUT_OF_PLACE)
    return None


RULE = Rule(known.CAUSE, explain=explain, precedence=5)
