"""Finds the cause `released-before-backward` in a recording."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.emptiness import backward_met_an_empty_tensor
from zerowatch._format import notes
from zerowatch._known.causes import released_before_backward as known
from zerowatch._read.names import Module, expand, tensors_of


def _weights_of(failure: Failure, module: Module, with_children: bool = False) -> list[str]:
    names = []
    for table in failure.names.model_tables:
        for tensor in tensors_of(table):
            is_inside = tensor.module == module.name or (with_children and tensor.module.startswith(f"{module.name}."))
            if tensor.model == module.model and tensor.number is not None and is_inside:
                names.append(tensor.name)
    return list(dict.fromkeys(names))[:8]


def _opaque_output(failure: Failure, reached: list[int]) -> Finding | None:
    returned = {note.module: note.class_ for note in failure.process.pinned(notes.OpaqueOutput)}
    is_leaf = {index for engine in failure.process.pinned(notes.Engine) for index in engine.leaves}
    for index in reversed(failure.last_pass.modules):
        module = failure.names.module(index)
        if index in returned and index not in reached and (weights := _weights_of(failure, module, index in is_leaf)):
            return failure.finding(
                f"{module} returns a {returned[index]}, so its weights were not gathered for backward",
                modules=[module.name],
                parameters=weights,
                evidence=[
                    f"ZeRO-3 finds a module's output only in a tensor, a tuple, a list or a dict. {returned[index]} "
                    "is none of those.",
                    f"{module} ran in forward, and backward never entered it, so {weights[0]} was still empty.",
                ],
                fix=known.return_tensors(str(module)),
            )
    return None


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
                fix=known.USE_INSIDE_A_MODULE,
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
        parameters=_weights_of(failure, module, with_children=True),
        evidence=[
            f"{module} is a leaf module, and the last that backward entered.",
            "DeepSpeed ends a leaf's backward with a hook that fires at once if no positional input needs a gradient, "
            "as when all are passed by keyword.",
        ],
        fix=known.pass_by_position(str(module)),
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
        fix=known.ONLY_IN_ITS_MODULE,
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    if not backward_met_an_empty_tensor(failure):
        return None
    calls = failure.last_pass.backwards
    reached = calls[-1].reached if calls else []
    return (
        _opaque_output(failure, reached)
        or _leaf_ended_early(failure, reached)
        or _gathered_into_the_graph(failure)
        or _placeholder_in_the_graph(failure)
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=4)
