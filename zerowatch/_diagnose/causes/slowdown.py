"""The steps have become slower.

The finding gives the step from which that is so, and the part that grew. It takes at least six steps on each side,
and twice the time; or a third more, if a step takes over a second. Evaluation and saving are left out. If the
batches have grown enough to account for it, as in a curriculum, it is only `info`.

**Fix.** Look at what changed at that step in the part that grew: longer batches or completions, a list that is walked
in each step, slower storage, or a device that throttles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.gaps import leave_open
from zerowatch._diagnose.findings.wording import seconds_text
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.resources.growth import largest_batches
from zerowatch._diagnose.model.resources.times import LABELS, Times
from zerowatch._format import notes
from zerowatch._known.thresholds import SLOWDOWN_STEPS
from zerowatch._read.process import Process
from zerowatch._read.series import Column

_LEAST_SECONDS = 0.05
_LONGER_BATCHES = 1.3
_WARNED_FACTOR = 2
_WARNED_SECONDS = 5
_SUSPECTS = {
    "data": "slower storage, larger examples, or a loader whose workers have fallen behind",
    "other": "a list that is walked in each step, logging, or a slower reward",
    "generation": "longer completions",
    "optimizer": "with offload, the host's cores or NVMe; otherwise a hot device",
}


def _fix(part: str) -> str:
    suspects = _SUSPECTS.get(part, "longer inputs, a hot device, or a busy network")
    return f"look at what changed in that part at that step: {suspects}"


def _turning_point(seconds: Column) -> int | None:
    """Where the steps part best into quick and slow ones, if the two hardly overlap."""
    count = len(seconds)
    if count < 2 * SLOWDOWN_STEPS:
        return None
    logarithms = np.log(np.maximum(seconds, 1e-6))
    shortfall = np.cumsum(logarithms.mean() - logarithms)
    turn = SLOWDOWN_STEPS + int(shortfall[SLOWDOWN_STEPS - 1 : count - SLOWDOWN_STEPS].argmax())
    before = float(np.median(seconds[:turn]))
    after = float(np.median(seconds[turn:]))
    is_slower = after > max((1.33 if before > 1 else 2) * before, before + _LEAST_SECONDS)
    is_apart = np.percentile(seconds[turn:], 20) > np.percentile(seconds[:turn], 80)
    is_lasting = np.median(seconds[-3:]) > (before + after) / 2
    return turn if is_slower and is_apart and is_lasting else None


def _what_grew(times: Times, turn: int, rise: float) -> tuple[str, list[int], float, float]:
    """The part, its ranks, and its seconds before and after. A wait counts only if no rank's own work explains it."""

    def medians(values: Column) -> tuple[Column, Column]:
        filled = np.nan_to_num(values)
        return np.median(filled[:, :turn], axis=1), np.median(filled[:, turn:], axis=1)

    own = {part: medians(values) for part, values in times.own_work().items()}
    is_own_work = np.sum([after - before for before, after in own.values()], axis=0).max() >= rise / 2
    if not is_own_work:
        own = {part: medians(times.parts[part]) for part in LABELS if part not in ("evaluation", "saving")}
    part = max(own, key=lambda part: (own[part][1] - own[part][0]).max())
    before, after = own[part]
    worst = int((after - before).argmax())
    ranks = [
        rank for rank, gain in zip(times.ranks, after - before, strict=True) if gain >= (after - before)[worst] / 2
    ]
    # A rank whose wait has grown is not to blame for it, and the others may be.
    return part, ranks if is_own_work else times.ranks, before[worst], after[worst]


def _batch_sizes(process: Process, step: int) -> tuple[float, float]:
    """Before that step and from it on: the labels of a step or, failing that, the elements of the largest input."""
    rows = process.curves()
    rows = rows.where(rows.has("tokens"))
    before = rows["tokens"][rows["step"] < step]
    after = rows["tokens"][rows["step"] >= step]
    if len(before) and len(after):
        return float(np.median(before)), float(np.median(after))
    largest = largest_batches(process)
    # The median steps on each side lie half way through it.
    middles = step / 2, (step + process.stream.tail.step) / 2
    early, late = (max((size for at, size in largest if at <= middle), default=0) for middle in middles)
    first = next((note.before for note in process.notes(notes.LargestBatch)), [0])
    return early or math.prod(first), late


def survey(case: Case) -> Iterator[Finding]:
    times = case.times
    turn = _turning_point(times.seconds) if len(times.steps) else None
    if turn is None:
        return
    step = int(times.steps[turn])
    before = float(np.median(times.seconds[:turn]))
    after = float(np.median(times.seconds[turn:]))
    part, ranks, part_before, part_after = _what_grew(times, turn, after - before)
    lost = (after - before) * (times.steps[-1] - step + 1)
    finding = Finding(
        f"the steps are {after / before:.1f} times slower from step {step} on, mostly in {LABELS[part]}",
        severity="warning" if after >= _WARNED_FACTOR * before and lost >= _WARNED_SECONDS else "info",
        ranks=ranks,
        step=step,
        evidence=[
            f"The median step went from {seconds_text(before)} to {seconds_text(after)}, by {times.clock}.",
            f"That part went from {seconds_text(part_before)} to {seconds_text(part_after)}.",
        ],
        fix=_fix(part),
    )
    if part in ("forward", "backward") and not times.has_all_waits:
        finding.evidence.append("On a GPU it includes the waits for weights, so a single slow rank does this too.")
    small, large = _batch_sizes(case.run.ranks[ranks[0]], step)
    if small and large >= _LONGER_BATCHES * small:
        finding.evidence.append(f"The batches are {large / small:.1f} times as large too.")
        if after / before <= _WARNED_FACTOR * (large / small) ** 2:  # attention grows with the square
            finding.severity = "info"
            finding.fix = "nothing, if the batches are meant to grow; otherwise cap their length, or shuffle the data"
    if case.run.missing and finding.severity != "info":
        leave_open(finding, case.run.missing, "One slow rank holds up all the others")
    yield finding


CAUSE = Cause("slowdown", __doc__, law=Law.STEADY, survey=survey, evidence="absence", is_fixed_in_code=False)
