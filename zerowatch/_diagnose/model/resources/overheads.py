"""ZeRO-3's usual costs in one rank's steps, each with its share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zerowatch._diagnose.model.replay.moment import replay
from zerowatch._diagnose.model.resources.times import shares, steady, step_seconds
from zerowatch._format import layout, tables
from zerowatch._known.advice import either
from zerowatch._known.job_settings import JobSettings
from zerowatch._read.process import Process
from zerowatch._read.run import Run
from zerowatch._read.series import Rows

_MANY_GATHERS = 20
_TINY_ELEMENTS = 100_000
_MOST_EVENTS = 20_000
_MOST_RANKS = 64
_LONG_WAIT = 0.4  # of a step
_WAIT_LESS = (
    "give each pass more tokens, with a larger micro-batch and less accumulation; raise stage3_prefetch_bucket_size; "
    "or, if the whole model fits on a device, use ZeRO stage 2"
)


class Overhead(NamedTuple):
    what: str
    share: float  # of the steps' time
    measured: str  # what that is the share of
    fix: str


class _Gathers(NamedTuple):
    sizes: list[int]  # of each in the training passes
    forwards: int
    in_generation: int
    generated_tokens: int


def _recent_gathers(process: Process) -> _Gathers:
    """Of the last whole step, or the start of it if it is very long."""
    stream = process.stream
    calls = process.table(tables.Call)
    chapters = [chapter for chapter in stream.recent_chapters() if chapter.step == stream.tail.step - 1]
    sizes = []
    forwards = 0
    in_generation = 0
    tokens = 0
    for moment, code in replay(process, chapters) if chapters else ():
        if moment.position > chapters[0].first + _MOST_EVENTS:
            break
        kind, index, size = layout.split_code(code)
        if kind == layout.PASS:
            tokens += bool(moment.phase("generate"))
            forwards += not moment.phase("generate", "evaluate")
        elif kind == layout.COLLECTIVE and index in calls and calls[index].parameters:
            if moment.phase("generate"):
                in_generation += 1
            elif not moment.phase("evaluate", "save", "gather", "step"):
                sizes.append(size)
    return _Gathers(sizes, forwards, in_generation, tokens)


def _of_gathers(process: Process, split: dict[str, float]) -> Iterator[Overhead]:
    gathers = _recent_gathers(process)
    tiny = [size for size in gathers.sizes if size < _TINY_ELEMENTS]
    if len(tiny) >= _MANY_GATHERS * max(1, gathers.forwards) and 2 * len(tiny) > len(gathers.sizes):
        what = f"a step has {len(tiny)} gathers of under {_TINY_ELEMENTS:,} elements"
        yield Overhead(
            what,
            split["weights"],
            "Waiting for weights",
            "raise stage3_param_persistence_threshold, so that small weights stay whole, and "
            "stage3_prefetch_bucket_size",
        )
    if gathers.generated_tokens > 2 and gathers.in_generation >= gathers.generated_tokens:
        what = "generation gathers the partitioned weights again for each token"
        yield Overhead(
            what,
            split["generation"],
            "Generation",
            "if the whole model fits, gather it once: ds3_gather_for_generation=True, or GatheredParameters around "
            "generate",
        )


def _of_offload(settings: JobSettings, split: dict[str, float]) -> Iterator[Overhead]:
    if device := settings.offloaded_to("offload_optimizer"):
        fix = "if its state fits on the device, drop offload_optimizer; else accumulate more" + (
            "" if settings.pins("offload_optimizer") else ", and set its pin_memory"
        )
        yield Overhead(f"the optimizer is offloaded to {device}", split["optimizer"], "Its step", fix)
    if device := settings.offloaded_to("offload_param"):
        fix = "if the weights fit on the device, drop offload_param; else use a larger micro-batch" + (
            "" if settings.pins("offload_param") else ", and set its pin_memory"
        )
        yield Overhead(f"the weights are offloaded to {device}", split["weights"], "Waiting for them", fix)


def _of_retries(settings: JobSettings, rows: Rows) -> Iterator[Overhead]:
    has_retried = np.diff(rows["allocator_retries"]) > 0
    seconds = step_seconds(rows)[1:]
    if has_retried.sum() < 3:
        return
    what = f"the allocator emptied its cache and retried in {has_retried.sum()} of {len(seconds)} recorded steps"
    usual = seconds.min() if has_retried.all() else np.median(seconds[~has_retried])
    extra = np.maximum(0, seconds[has_retried] - usual).sum()
    yield Overhead(
        what,
        float(extra / seconds.sum()),
        "Their extra time",
        either(settings.expand_segments, "lower the micro-batch size"),
    )


def overheads(run: Run, process: Process) -> list[Overhead]:
    """The largest first."""
    rows = steady(process.usage())
    if not len(rows):
        return []
    split = shares(rows)
    # What only some ranks wait for is a slower rank, and no cost of ZeRO-3's.
    others = (steady(other.usage()) for other in run.processes[:_MOST_RANKS])
    waits = [shares(theirs)["weights"] if len(theirs) else 0 for theirs in others]
    split["weights"] = 0 if run.missing else min([split["weights"], *waits])
    found = [*_of_gathers(process, split), *_of_offload(process.settings, split), *_of_retries(process.settings, rows)]
    if split["weights"] >= _LONG_WAIT and all(overhead.share != split["weights"] for overhead in found):
        found.append(Overhead("the passes wait long for their weights", split["weights"], "That wait", _WAIT_LESS))
    return sorted(found, key=lambda overhead: -overhead.share)
