"""Backward needed a weight that ZeRO-3 had not gathered for it.

ZeRO-3 gathers a module's weights again when the gradient of its output arrives. It finds that output only in a
tensor, or in a tuple, list or dict of them. A module that returns a dataclass or any other object gets no gather. Nor
does a weight that entered the graph under `GatheredParameters`, outside its module.

A leaf module has a trap of its own. DeepSpeed ends its backward with a hook that fires at once if no *positional*
input needs a gradient.

**Fix.** Return tensors in a tuple or a dict. Use a weight inside its own module's forward. Pass a leaf module its
hidden states by position.
"""

from __future__ import annotations

import re

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.one_backward import OpaqueOutput
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._read.names import expand, tensors_of

_ABOUT_A_SIZE = r"\(0\)|\[0\]|size 0|x0\b|\b0x\d|must be a matrix|[12]-?D\b"
_ONLY_IN_ITS_MODULE = (
    "use a weight in the loss only inside its own module's forward; drop a term of zero, which ZeRO-3 does not need, "
    "and leave a penalty to the optimizer's weight_decay"
)
_USE_INSIDE_A_MODULE = (
    "use that weight inside a module's forward, with no GatheredParameters; or keep the gather open until backward has "
    "run; or, if no gradient is wanted, use it under torch.no_grad()"
)


def _opaque_output(case: Case, failure: Failure, breach: OpaqueOutput) -> Finding:
    module = failure.names.module(breach.module)
    weights = failure.weights_of(breach.module)
    return failure.finding(
        f"{module} returns an object of class {breach.class_}, so its weights were not gathered for backward",
        confidence="established" if re.search(_ABOUT_A_SIZE, failure.message) else "likely",
        modules=[module.name],
        parameters=weights,
        evidence=[
            f"ZeRO-3 finds a module's output only in a tensor, a tuple, a list or a dict. {breach.class_} is none of "
            f"those.",
            f"{module} ran in forward, and backward never entered it, so {weights[0]} was still empty.",
        ],
        fix=f"return a tuple, a NamedTuple or a dict from {module}",
    )


def _gathered_into_the_graph(failure: Failure) -> Finding | None:
    sizes = set(map(int, re.findall(r"[(\[ ](\d+)[)\],]", failure.message))) - {0}
    for gather in reversed(failure.process.notes(notes.Gather)):
        if gather.event not in failure.last_pass.gathers:
            continue
        aliases = (failure.names.parameter(number) for number in expand(gather.parameters))
        weights = [names[0] for names in aliases if names and (not sizes or sizes & set(names[0].shape or ()))]
        if weights:
            site = failure.names.site(gather.site)
            return failure.finding(
                f"{weights[0].name} entered the graph under GatheredParameters, and was released before backward",
                confidence="likely",
                modules=list(dict.fromkeys(weight.module for weight in weights))[:8],
                parameters=[weight.name for weight in weights[:8]],
                sites=[Site.of("the gather", site), failure.site("the backward pass")],
                evidence=[
                    f"The gather{at(site)} ran in this step with gradients on.",
                    "ZeRO-3 gathers a weight for backward only around its own module, and not for a use elsewhere.",
                ],
                fix=_USE_INSIDE_A_MODULE,
            )
    return None


def _leaf_ended_early(failure: Failure, reached: list[int]) -> Finding | None:
    leaves = {index for engine in failure.process.pinned(notes.Engine) for index in engine.leaves}
    if not reached or reached[-1] not in leaves:
        return None
    module = failure.names.module(reached[-1])
    return failure.finding(
        f"the backward of the leaf module {module} met its own weights empty",
        confidence="likely",
        modules=[module.name],
        parameters=failure.weights_of(reached[-1]),
        evidence=[
            f"{module} is a leaf module, and the last that backward entered.",
            "DeepSpeed ends a leaf's backward with a hook that fires at once if no positional input needs a gradient, "
            "as when all are passed by keyword.",
        ],
        fix=f"pass {module} an input that needs a gradient by position; or do not mark it as a leaf module",
    )


def _placeholder_in_the_graph(failure: Failure) -> Finding | None:
    """Autograd compares each gradient with the shape that its weight had when it was used."""
    shapes = re.search(r"got \[([\d, ]*)\] but expected shape compatible with \[([\d, ]*)\]", failure.message)
    if shapes is None or "0" not in shapes.groups():
        return None
    whole = [int(size) for size in re.findall(r"\d+", shapes[2] if shapes[1] == "0" else shapes[1])]
    known_weights = (tensor for table in failure.names.model_tables for tensor in tensors_of(table))
    weights = list(
        dict.fromkeys(t.name for t in known_weights if t.number is not None and t.trainable and t.shape == whole)
    )
    if not weights:
        return None
    forward = failure.names.site(failure.last_pass.site)
    return failure.finding(
        "a weight was used in the graph while it was partitioned",
        confidence="likely",
        modules=[],
        parameters=weights[:8],
        sites=[Site.of("the forward pass", forward), failure.site("the backward pass")],
        evidence=[
            f"One operation met a weight of shape {whole} both whole and empty. That fits {some(weights)}.",
            "ZeRO-3 keeps a weight whole only around its own module. A loop over parameters(), as for a penalty or a "
            "term of zero, gets placeholders.",
        ],
        fix=_ONLY_IN_ITS_MODULE,
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    """What autograd has saved is not recorded, so only its error tells that it met an empty tensor."""
    if not failure.is_in_autograd or not re.search(_ABOUT_A_SIZE, failure.message):
        return None
    calls = failure.last_pass.backwards
    reached = calls[-1].reached if calls else []
    return (
        _leaf_ended_early(failure, reached) or _gathered_into_the_graph(failure) or _placeholder_in_the_graph(failure)
    )


CAUSE = Cause(
    "released-before-backward",
    __doc__,
    symptoms=("backward-size-zero",),
    law=Law.ONE_BACKWARD,
    refines={OpaqueOutput: _opaque_output},
    explain=explain,
)
