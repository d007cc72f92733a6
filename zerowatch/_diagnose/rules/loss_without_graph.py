"""Finds the cause `loss-without-graph` in a recording."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import divergence_finding
from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, counted, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.replay.passes import last_pass
from zerowatch._diagnose.rules import Rule
from zerowatch._format.parts import FrameTensor
from zerowatch._known.causes import loss_without_graph as known
from zerowatch._read.names import tensors_of

_REFUSED = re.compile(
    r"does not require grad and does not have a grad_fn|loss must be a scalar|only for scalar outputs"
)


def _loss(failure: Failure) -> FrameTensor | None:
    in_backward = (tensor for frame, tensor in failure.tensors() if frame.function == "backward" and tensor.argument)
    return next((tensor for tensor in in_backward if tensor.name in ("loss", "self", "tensors")), None)


def _frozen_first_module(failure: Failure) -> str | None:
    """The name of the first module with weights that the pass ran, if none of those is trainable."""
    weights = [
        tensor for table in failure.names.model_tables for tensor in tensors_of(table) if tensor.kind == "parameter"
    ]
    trains: dict[tuple[int | None, str], bool] = {}
    for weight in weights:
        trains[weight.model, weight.module] = trains.get((weight.model, weight.module), False) or weight.trainable
    for module in map(failure.names.module, failure.last_pass.modules):
        if (module.model, module.name) in trains:
            return None if trains[module.model, module.name] else module.name
    return None


def explain(case: Case, failure: Failure) -> Finding | None:
    if not _REFUSED.search(failure.message):
        return None
    loss, latest = _loss(failure), failure.last_pass
    sites = [failure.site("the backward call")]
    if loss and loss.autograd == "graph" and loss.shape and math.prod(loss.shape) != 1:
        evidence = [f"The loss has shape {loss.shape}."]
        return failure.finding(
            "backward was given more than one number", sites=sites, evidence=evidence, fix=known.ONE_NUMBER
        )
    if (loss is None or loss.autograd == "graph") and "grad_fn" not in failure.message:
        given = next(
            (
                frame.argument_types.get("loss")
                for frame in failure.frames_in("backward")[::-1]
                if "loss" in frame.argument_types
            ),
            None,
        )
        if given in (None, "Tensor"):
            return None
        evidence = [f"It was given a {given}, and needs a tensor that was computed from the model's output."]
        return failure.finding(
            "backward was not given a tensor", sites=sites, evidence=evidence, fix=known.KEEP_ATTACHED
        )
    forward = failure.names.site(latest.site)
    evidence, fix = ["The loss has no grad_fn, so it leads to no weight."], known.KEEP_ATTACHED
    if latest.site:
        sites.append(Site.of("the forward pass", forward))
    if latest.grad is False:
        evidence.append(f"The last forward pass{at(forward)} ran with gradients off.")
        sites.reverse()
        fix = known.GRADIENTS_ON
    elif frozen := _frozen_first_module(failure):
        evidence.append(
            f"The pass began with {frozen}, which is frozen. Reentrant checkpointing cuts the graph where a block's "
            "input needs no gradient."
        )
        fix = known.INPUT_GRADIENTS
    elif latest.grad:
        evidence.append(f"The forward pass{at(forward)} had gradients on, so the graph was cut inside it or after it.")
    return failure.finding(
        "the loss is not attached to the model's graph",
        modules=[],
        sites=sites,
        evidence=evidence,
        fix=fix,
        wont_help=["loss.requires_grad_(): the error goes, and nothing is trained"],
    )


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or divergence.kind != "detached":
        return
    odd = divergence.odd
    latest = last_pass(odd.process, odd.action.moment.position if odd.action else odd.position)
    ranks = rank_list(odd.ranks)
    yield divergence_finding(
        case,
        divergence,
        f"the backward pass of {ranks} reached no module",
        [
            f"At step {divergence.step} {ranks} ran {counted(len(latest.modules), 'module')} in forward, and then "
            "called backward on a loss that was not attached to their graph.",
            f"So it reduced no gradient, while {rank_list(divergence.rest.ranks)} did.",
        ],
        sites=[Site.of("the backward call", odd.process.names.site(latest.backwards[-1].site))],
        phase="backward",
        fix=known.KEEP_ATTACHED,
    )


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=2)
