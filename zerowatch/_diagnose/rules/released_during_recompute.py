"""Finds the cause `released-during-recompute` in a recording."""

from __future__ import annotations

import re
from typing import NamedTuple

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.replay.moment import lead_up, replay
from zerowatch._diagnose.rules import Rule
from zerowatch._format import layout
from zerowatch._known.causes import released_during_recompute as known
from zerowatch._read.names import tensors_of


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
            recomputed[index], is_stale = calls.get(index, _Call()), False
        is_stale |= kind == layout.BACKWARD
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
    # A small weight stays whole only while the optimizer keeps it so, which it does not for a frozen one.
    suspects = [t for t in weights if sorted(t.shape or []) in saved and not (t.persistent and t.trainable)]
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
        fix=known.fix(case.versions, is_inside_model),
        wont_help=wont_help,
    )


RULE = Rule(known.CAUSE, explain=explain)
