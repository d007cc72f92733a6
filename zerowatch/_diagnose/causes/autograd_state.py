"""A tensor was in a state that autograd does not allow.

A tensor that is made under `torch.inference_mode()` can never enter a graph or be changed outside it. A model's caches
and ZeRO-3's whole weights are made as they are needed, so an evaluation in that mode can spoil the training after it.

ZeRO-3 also puts autograd functions of its own around modules. An in-place operation on the result of one, such as a
leaf module's, can then be refused, although it works without DeepSpeed.

**Fix.** Evaluate under `torch.no_grad()`. Write in-place operations out of place: `h = h + x`, and `inplace=False`.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.operands_agree import ChangedBase, ChangedInPlace, InferenceTensor
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.replay.passes import last_site_without_gradients
from zerowatch._format import notes

_USE_NO_GRAD = "use torch.no_grad() instead of torch.inference_mode()"
_OUT_OF_PLACE = "write that operation out of place (h = h + x, inplace=False), or clone() the tensor first"
_FIND_THE_OPERATION = (
    "run once with torch.autograd.set_detect_anomaly(True) to see which operation saved it, and write the later change "
    "out of place"
)


def _inference_tensor(case: Case, failure: Failure, breach: InferenceTensor) -> Finding:
    made = breach.tensor
    aliases = failure.names.parameter(made.parameter)
    what = aliases[0].name if aliases else made.state or f"`{made.name}`"
    sites = [failure.site()]
    evidence = [f"{what} was made under torch.inference_mode(), and is now used outside it."]
    if site := last_site_without_gradients(failure.process, failure.origin.event):
        sites.insert(0, Site.of("the last pass without gradients", failure.names.site(site)))
    if made.parameter is not None:
        evidence.append("ZeRO-3 makes its whole weights during a pass, and keeps some for the next.")
    summary = "a tensor from inference mode was used in training"
    return failure.finding(summary, sites=sites, evidence=evidence, fix=_USE_NO_GRAD)


def _changed_since_it_was_saved(failure: Failure) -> Finding:
    evidence = ["Backward needed its earlier values."]
    fix = _FIND_THE_OPERATION
    if failure.last_pass.has_stepped:
        evidence.append("The optimizer stepped between that forward pass and this backward.")
        fix = "call backward on every loss before the optimizer steps, or run that forward again after the step"
    elif failure.module:
        evidence.append(f"The last module that backward had entered is {failure.module}.")
    return failure.finding(
        "a tensor was changed in place after the forward pass had saved it", evidence=evidence, fix=fix
    )


def _in_place(case: Case, failure: Failure, breach: ChangedInPlace | None) -> Finding:
    evidence = ["torch forbids that for a leaf, for some views, and for the output of a custom autograd function."]
    if failure.process.pinned(notes.Register):
        evidence.append("ZeRO-3 puts such functions around modules, so the same line may work without DeepSpeed.")
    return failure.finding("a tensor of the graph was changed in place", evidence=evidence, fix=_OUT_OF_PLACE)


def _changed_base(case: Case, failure: Failure, breach: ChangedBase | None) -> Finding:
    evidence = ["torch cannot follow such a change for the views that chunk, split or unbind return."]
    return failure.finding("the base of a view was changed in place", evidence=evidence, fix=_OUT_OF_PLACE)


def explain(case: Case, failure: Failure) -> Finding | None:
    """Of a tensor that autograd has saved, or that has no name, torch's own words are all there is."""
    if failure.note.type != "RuntimeError":
        return None
    if "has been modified by an inplace operation" in failure.message:
        return _changed_since_it_was_saved(failure)
    if "is a view and its base or another view" in failure.message:
        return _changed_base(case, failure, None)
    return _in_place(case, failure, None) if "is a view and is being modified inplace" in failure.message else None


CAUSE = Cause(
    "autograd-state",
    __doc__,
    law=Law.OPERANDS_AGREE,
    refines={InferenceTensor: _inference_tensor, ChangedInPlace: _in_place, ChangedBase: _changed_base},
    wording="[Ii]nference tensor",
    explain=explain,
)
