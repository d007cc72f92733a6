"""Backward was given a loss that does not lead to the model.

The loss was replaced by a constant, rebuilt from `.item()` or `.detach()`, or computed with gradients off. If that
happens on every rank, torch or DeepSpeed raises. If it happens on one, as with a guard against NaN, that rank reduces
no gradient while the others wait for it.

Reentrant checkpointing cuts the graph too, when the input of a checkpointed block needs no gradient. LoRA's frozen
embeddings set that up.

**Fix.** Keep the loss attached to the model's output. To skip a batch, use `0 * logits.sum()`. With frozen
embeddings, call `model.enable_input_require_grads()`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import divergence_finding
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, counted, rank_list
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.one_backward import UnfitLoss
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.replay.passes import last_pass
from zerowatch._read.names import tensors_of

_KEEP_ATTACHED = (
    "compute the loss from the model's output with no detach(), .item() or new tensor between; to skip a batch, use "
    "0 * logits.sum()"
)
_INPUT_GRADIENTS = (
    "if the blocks are checkpointed, call model.enable_input_require_grads() before the engine is built; otherwise "
    f"{_KEEP_ATTACHED}"
)
_ONE_NUMBER = "reduce the loss to one number first, with .mean() or .sum()"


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


def refine(case: Case, failure: Failure, breach: UnfitLoss) -> Finding:
    loss = breach.loss
    latest = failure.last_pass
    sites = [failure.site("the backward call")]
    if loss is None:
        evidence = [f"It was given a {breach.subject}, and needs a tensor that was computed from the model's output."]
        return failure.finding("backward was not given a tensor", sites=sites, evidence=evidence, fix=_KEEP_ATTACHED)
    if loss.autograd in ("graph", "leaf"):
        evidence = [f"The loss has shape {loss.shape}."]
        return failure.finding(
            "backward was given more than one number", sites=sites, evidence=evidence, fix=_ONE_NUMBER
        )
    forward = failure.names.site(latest.site)
    evidence = ["The loss has no grad_fn, so it leads to no weight."]
    fix = _KEEP_ATTACHED
    if latest.site:
        sites.append(Site.of("the forward pass", forward))
    if latest.grad is False:
        evidence.append(f"The last forward pass{at(forward)} ran with gradients off.")
        sites.reverse()
        fix = "run that pass outside torch.no_grad() and torch.inference_mode()"
    elif frozen := _frozen_first_module(failure):
        evidence.append(
            f"The pass began with {frozen}, which is frozen. Reentrant checkpointing cuts the graph where a block's "
            "input needs no gradient."
        )
        fix = _INPUT_GRADIENTS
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
    finding = divergence_finding(
        case,
        divergence,
        f"the backward pass of {ranks} reached no module",
        [
            f"At step {divergence.step} {ranks} ran {counted(len(latest.modules), 'module')} in forward, and then "
            "called backward on a loss that was not attached to their graph.",
            f"So it reduced no gradient, while {rank_list(divergence.rest.ranks)} did.",
        ],
        sites=[Site.of("the backward call", odd.process.names.site(latest.backwards[-1].site))],
        fix=_KEEP_ATTACHED,
    )
    finding.phase = "backward"
    yield finding


CAUSE = Cause(
    "loss-without-graph",
    __doc__,
    symptoms=("collective-timeout",),
    law=Law.ONE_BACKWARD,
    refines={UnfitLoss: refine},
    survey=survey,
)
