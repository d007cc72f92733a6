"""The device ran out of memory while weights were being gathered.

ZeRO-3 fits a model by holding only a slice of it. A gather needs the whole of each weight on every rank, so more
GPUs do not help. TRL gathers the entire model for generation by default. A module's own fetch can also be what no
longer fits, on top of activations and of weights that are kept for reuse.

**Fix.** For generation, `ds3_gather_for_generation=False`, which is slower and does not go with vLLM. For a gather
of your own, take one layer at a time. For a fetch, lower `stage3_max_live_parameters`,
`stage3_prefetch_bucket_size` or the batch size.
"""

from __future__ import annotations

import math

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Detail, Finding, Start
from zerowatch._diagnose.findings.wording import amount, counted, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.resources.exhaustion import Exhaustion
from zerowatch._format import notes
from zerowatch._known.advice import Advice, Change, joined
from zerowatch._read.names import Tensor, bits_of, expand

_NO_GATHER_FOR_GENERATION = Advice(
    "set ds3_gather_for_generation=False (generation gets slower)",
    Change("trainer", "ds3_gather_for_generation", False),
)
_MAKE_ROOM_FOR_GENERATION = (
    "make room for the whole model: offload the optimizer, or generate on other GPUs with a vLLM server"
)


def _bytes(weight: Tensor) -> int:
    return math.prod(weight.shape or []) * bits_of(weight.dtype) // 8


def _wanted(failure: Failure) -> tuple[list[Tensor], bool]:
    """The weights being gathered, largest first, and whether by a GatheredParameters."""
    names = failure.names
    gather = failure.process.last(notes.Gather)
    if failure.frames_in("__enter__") and failure.moment.phase("gather") and gather:
        weights = [aliases[0] for aliases in map(names.parameter, expand(gather.parameters)) if aliases]
        return sorted(weights, key=_bytes, reverse=True), True
    return [], False


def _is_a_small_part(fetch: Exhaustion) -> bool:
    """A larger batch filled the memory, or the states did, and what is gathered is a small part of it."""
    if fetch.larger_input(1.5):
        return True
    if fetch.steps_taken >= 2 or fetch.accounts is None or fetch.request is None:
        return False
    return fetch.request + sum(fetch.failure.origin.gathered.values()) < fetch.accounts.total / 10


def _explicit_gather(failure: Failure, weights: list[Tensor]) -> tuple[str, str]:
    total = f", {amount(sum(map(_bytes, weights)))} on every rank; the largest is {weights[0].name}" if weights else ""
    asked = f"GatheredParameters asked for {counted(len(weights), 'weight') if weights else 'weights'} at once{total}."
    is_for_generation = any("unwrap_model_for_generation" in call for call in failure.note.site.through)
    fix = "gather fewer weights at a time, such as one layer's"
    if is_for_generation:
        can_skip = failure.process.settings.can_generate_ungathered
        fix = _NO_GATHER_FOR_GENERATION if can_skip else _MAKE_ROOM_FOR_GENERATION
    return asked, fix


def _is_in_a_gather(failure: Failure) -> bool:
    return any(f.library.startswith("deepspeed.runtime.zero") and "gather" in f.function for f in failure.frames)


def _already_whole(failure: Failure) -> str:
    held = [f"{amount(size)} {reason}" for reason, size in failure.origin.gathered.items() if size]
    holders = [str(failure.names.module(index)) for entry in failure.origin.held for _, index in entry.by]
    users = f"; the users are {some(list(dict.fromkeys(holders)))}" if holders else ""
    return f"Already whole on this rank: {some(held)}{users}." if held else Detail("No other weight was whole.")


def explain(case: Case, failure: Failure) -> Finding | None:
    exhaustion = Exhaustion.of(failure)
    if not _is_in_a_gather(failure) or exhaustion is None or exhaustion.is_crowded_out or exhaustion.is_pinning:
        return None
    weights, is_explicit = _wanted(failure)
    fetching = failure.names.module(failure.moment.last_module)
    asked = f"ZeRO-3 was fetching the weights of {fetching}, and those that it prefetches."
    fix = "lower stage3_max_live_parameters, stage3_prefetch_bucket_size or the batch size, or offload parameters"
    if is_explicit:
        asked, fix = _explicit_gather(failure, weights)
    resident, device = failure.origin.memory
    on_device = f" and {amount(device)} on its device" if device else ""
    ledger = exhaustion.facts() if exhaustion.ledger else []
    if ledger and not is_explicit and _is_a_small_part(exhaustion):
        return None
    if exhaustion.accounts and not is_explicit:
        fix = joined("; ", [*exhaustion.accounts.savings(), fix])
        if exhaustion.steps_taken < 2:
            ledger.append("The job had not yet got through two steps, so it never fitted.")
    return failure.finding(
        "memory ran out while weights were being gathered",
        symptom="oom-on-gather",
        start=Start(failure.origin.event, "the gather"),
        modules=[weight.module for weight in weights[:3]] if is_explicit else [fetching.name],
        parameters=[weight.name for weight in weights[:8]],
        sites=[failure.site("the gather")],
        evidence=[
            asked,
            _already_whole(failure),
            *(ledger or [f"The process held {amount(resident)} of host memory{on_device}."]),
        ],
        fix=fix,
        wont_help=["more GPUs: each needs the whole weight"] if is_explicit else [],
    )


CAUSE = Cause("gather-out-of-memory", __doc__, symptoms=("oom-on-gather",), explain=explain, is_fixed_in_code=False)
