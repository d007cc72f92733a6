"""Finds the cause `gather-out-of-memory` in a recording."""

from __future__ import annotations

import math
import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import amount, counted, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.resources.exhaustion import Exhaustion
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import gather_out_of_memory as known
from zerowatch._read.names import Tensor, bits_of, expand


def _bytes(weight: Tensor) -> int:
    return math.prod(weight.shape or []) * bits_of(weight.dtype) // 8


def _wanted(failure: Failure) -> tuple[list[Tensor], bool]:
    """The weights being gathered, largest first, and whether by a GatheredParameters."""
    names, gather = failure.names, failure.process.last(notes.Gather)
    if failure.frames_in("__enter__") and failure.moment.phase("gather") and gather:
        weights = [aliases[0] for aliases in map(names.parameter, expand(gather.parameters)) if aliases]
        return sorted(weights, key=_bytes, reverse=True), True
    return [], False


def _is_the_last_straw(fetch: Exhaustion) -> bool:
    """A larger batch filled the memory, or the states did, and what is gathered is a small part of it."""
    if fetch.larger_input(1.5):
        return True
    if fetch.steps_taken >= 2 or fetch.accounts is None or fetch.request is None:
        return False
    return fetch.request + sum(fetch.failure.origin.gathered.values()) < fetch.accounts.total / 10


def explain(case: Case, failure: Failure) -> Finding | None:
    is_out_of_memory = failure.symptom == "oom-on-gather" or re.search(
        "out of memory|can't allocate memory", failure.message
    )
    in_gather = any(f.library.startswith("deepspeed.runtime.zero") and "gather" in f.function for f in failure.frames)
    if not is_out_of_memory or not in_gather:
        return None
    weights, is_explicit = _wanted(failure)
    held = [f"{amount(size)} {reason}" for reason, size in failure.origin.gathered.items() if size]
    holders = [str(failure.names.module(index)) for entry in failure.origin.held for _, index in entry.by]
    fetching = failure.names.module(failure.moment.last_module)
    asked = f"ZeRO-3 was fetching the weights of {fetching}, and those that it prefetches."
    fix = known.FETCH_LESS
    if is_explicit:
        total = (
            f", {amount(sum(map(_bytes, weights)))} on every rank; the largest is {weights[0].name}" if weights else ""
        )
        asked = (
            f"GatheredParameters asked for {counted(len(weights), 'weight') if weights else 'weights'} at once{total}."
        )
        is_for_generation = any("unwrap_model_for_generation" in call for call in failure.note.site.through)
        fix = known.GATHER_LESS
        if is_for_generation:
            can_skip = failure.process.settings.can_generate_ungathered
            fix = known.NO_GATHER_FOR_GENERATION if can_skip else known.MAKE_ROOM_FOR_GENERATION
    resident, device = failure.origin.memory
    users = f"; the users are {some(list(dict.fromkeys(holders)))}" if holders else ""
    on_device = f" and {amount(device)} on its device" if device else ""
    exhaustion = Exhaustion.of(failure)
    ledger = exhaustion.facts() if exhaustion and exhaustion.ledger else []
    if exhaustion and (exhaustion.is_crowded_out or exhaustion.is_pinning):
        return None
    if exhaustion and ledger and not is_explicit and _is_the_last_straw(exhaustion):
        return None
    if exhaustion and exhaustion.accounts and not is_explicit:
        fix = "; ".join([*exhaustion.accounts.savings(), fix])
        if exhaustion.steps_taken < 2:
            ledger.append("The job had not yet got through two steps, so it never fitted.")
    return failure.finding(
        "memory ran out while weights were being gathered",
        symptom="oom-on-gather",
        modules=[weight.module for weight in weights[:3]] if is_explicit else [fetching.name],
        parameters=[weight.name for weight in weights[:8]],
        sites=[failure.site("the gather")],
        evidence=[
            asked,
            f"Already whole on this rank: {some(held) or 'nothing'}{users}.",
            *(ledger or [f"The process held {amount(resident)} of host memory{on_device}."]),
        ],
        fix=fix,
        wont_help=["more GPUs: each needs the whole weight"] if is_explicit else [],
    )


RULE = Rule(known.CAUSE, explain=explain)
