"""Activation checkpointing recomputed with a weight that had already been released.

Non-reentrant checkpointing keeps the tensors that a recomputed forward saves. For a frozen weight that is the weight
itself, and ZeRO-3's hook after the module frees it. torch then finds shape `[0]` where the first pass saw the whole
weight. LoRA, or any frozen layer, under `use_reentrant=False` sets this up.

**Fix.** `use_reentrant=True`. From 0.19.3, DeepSpeed handles checkpoints inside the model's forward, but not those
outside it, such as a checkpointed loss.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.replay import lead_up, replay
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import either, some, upgrade
from zerowatch._recording import format as fmt
from zerowatch._recording.names import tensors_of


class _Call(NamedTuple):
    site: int = 0  # of its pass
    is_nested: bool | None = None  # in another module's forward; None if that call is not recorded


def _last_recompute(failure: Failure) -> dict[int, _Call]:
    """The modules recomputed since backward last entered one, each with its original call."""
    calls: dict[int, _Call] = {}
    recomputed: dict[int, _Call] = {}
    is_stale = False
    for moment, code in replay(failure.process, lead_up(failure.process, failure.origin["event"])):
        kind, index, _ = fmt.split_code(code)
        if moment.position >= failure.origin["event"]:
            break
        if kind == fmt.FORWARD:
            calls[index] = _Call(moment.pass_site, bool(moment.stack))
        elif kind == fmt.RECOMPUTE:
            recomputed = {} if is_stale else recomputed
            recomputed[index], is_stale = calls.get(index, _Call()), False
        is_stale |= kind == fmt.BACKWARD
    return recomputed


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.symptom != "recompute-empty-param" or not (recomputed := _last_recompute(failure)):
        return None
    names = failure.names
    modules = {(module.model, module.name) for module in map(names.module, recomputed)}
    saved = [
        sorted(map(int, re.findall(r"\d+", shape)))
        for shape in re.findall(r"saved metadata: \{'shape': torch.Size\(\[(.*?)\]", failure.message)
    ]
    weights = [
        t
        for table in names.model_tables
        for t in tensors_of(table)
        if (t.model, t.module) in modules and t.number is not None
    ]
    suspects = [t for t in weights if sorted(t.shape or []) in saved and not t.persistent]
    frozen = [weight for weight in suspects if not weight.trainable]
    if not suspects:
        return None
    culprits = frozen or suspects
    site = next(call.site for index, call in recomputed.items() if names.module(index).name == culprits[0].module)
    is_inside_model = all(call.is_nested for call in recomputed.values())
    is_outside_model = any(call.is_nested is False for call in recomputed.values())
    return failure.finding(
        "activation checkpointing recomputed with weights that ZeRO-3 had released",
        confidence="established" if frozen else "likely",
        modules=list(dict.fromkeys(weight.module for weight in culprits))[:8],
        parameters=[weight.name for weight in culprits[:8]],
        model=names.model(culprits[0].model),
        sites=[Site.of("the checkpointed pass", names.site(site)), failure.site("the backward pass")],
        evidence=[
            "The recompute ran the modules of "
            f"{some([weight.name for weight in culprits])}{', which are frozen' * bool(frozen)}.",
            "ZeRO-3 freed each weight after its module, while torch still meant to use it in backward.",
        ],
        fix=either(
            [
                "use reentrant checkpointing: use_reentrant=True, also in gradient_checkpointing_kwargs",
                *upgrade(case.versions, "deepspeed", "0.19.3") * is_inside_model,
            ]
        ),
        wont_help=["use_cache=False", *["a newer DeepSpeed: this checkpoint is outside the model"] * is_outside_model],
    )


RULE = Rule("released-during-recompute", __doc__, ("recompute-empty-param",), explain)
