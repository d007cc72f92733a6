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

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import ReleasedInRecompute
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.replay.moment import lead_up, replay
from zerowatch._format import layout
from zerowatch._known.advice import Advice, Change, either
from zerowatch._known.releases import Versions
from zerowatch._known.symptoms.recompute_empty_param import FIXED_IN
from zerowatch._read.names import Tensor, tensors_of

_KWARGS = 'gradient_checkpointing_kwargs: {"use_reentrant": true}'


def _fix(versions: Versions, is_inside_model: bool) -> str:
    reentrant = Advice(
        "use reentrant checkpointing: use_reentrant=True, also in gradient_checkpointing_kwargs",
        Change("trainer", "gradient_checkpointing_kwargs.use_reentrant", True),
    )
    return either(reentrant, FIXED_IN.upgrade(versions) if is_inside_model else None)


class _Call(NamedTuple):
    site: int = 0  # of its pass
    is_nested: bool | None = None  # in another module's forward; None if that call is not recorded


def _last_recompute(failure: Failure) -> dict[int, _Call]:
    """The modules recomputed since backward last entered one, each with its original call."""
    calls: dict[int, _Call] = {}
    recomputed: dict[int, _Call] = {}
    is_stale = False
    for moment, code in replay(failure.process, lead_up(failure.process, failure.origin.event)):
        kind, index, _ = layout.split_code(code)
        if moment.position >= failure.origin.event:
            break
        if kind == layout.FORWARD:
            calls[index] = _Call(moment.pass_site, bool(moment.stack))
        elif kind == layout.RECOMPUTE:
            recomputed = {} if is_stale else recomputed
            recomputed[index] = calls.get(index, _Call())
            is_stale = False
        is_stale |= kind == layout.BACKWARD
    return recomputed


def _suspects(failure: Failure, breach: ReleasedInRecompute, recomputed: list[int]) -> list[Tensor]:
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
    # A small weight stays whole only while the optimizer keeps it so, which it does not for a frozen one.
    suspects = [t for t in weights if sorted(t.shape or []) in saved and not (t.persistent and t.trainable)]
    if breach.parameters:
        suspects = [weight for weight in weights if weight.number in breach.parameters]
    return suspects


def refine(case: Case, failure: Failure, breach: ReleasedInRecompute) -> Finding | None:
    if not (recomputed := _last_recompute(failure)):
        return None
    names = failure.names
    suspects = _suspects(failure, breach, list(recomputed))
    frozen = [weight for weight in suspects if not weight.trainable]
    if not suspects:
        return None
    culprits = frozen or suspects
    site = next(call.site for index, call in recomputed.items() if names.module(index).name == culprits[0].module)
    is_inside_model = all(call.is_nested for call in recomputed.values())
    wont_help = ["use_cache=False"]
    if any(call.is_nested is False for call in recomputed.values()):
        wont_help.append("a newer DeepSpeed: this checkpoint is outside the model")
    weight_names = some([weight.name for weight in culprits]) + (", which are frozen" if frozen else "")
    return failure.finding(
        "activation checkpointing recomputed with weights that ZeRO-3 had released",
        confidence="established" if frozen else "likely",
        modules=list(dict.fromkeys(weight.module for weight in culprits))[:8],
        parameters=[weight.name for weight in culprits[:8]],
        model=names.model(culprits[0].model),
        sites=[Site.of("the checkpointed pass", names.site(site)), failure.site("the backward pass")],
        evidence=[
            f"The recompute ran the modules of {weight_names}.",
            "ZeRO-3 freed each weight after its module, while torch still meant to use it in backward.",
        ],
        fix=_fix(case.versions, is_inside_model),
        wont_help=wont_help,
    )


CAUSE = Cause(
    "released-during-recompute",
    __doc__,
    symptoms=("recompute-empty-param",),
    law=Law.WHOLE_WEIGHTS,
    settings={"llamafactory": "use_reentrant_gc: true", "swift": _KWARGS, "trl": _KWARGS},
    refines={ReleasedInRecompute: refine},
)
