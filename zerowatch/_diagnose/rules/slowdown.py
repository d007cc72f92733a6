"""Finds the cause `slowdown` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import rank_list, seconds_text
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.resources.times import LABELS, Times
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import slowdown as known
from zerowatch._read.series import Column

_FEWEST_STEPS, _LEAST_SECONDS = 6, 0.05
_WARNED_FACTOR, _WARNED_SECONDS = 2, 5


def _turning_point(seconds: Column) -> int | None:
    """Where the steps part best into quick and slow ones, if the two hardly overlap."""
    count = len(seconds)
    if count < 2 * _FEWEST_STEPS:
        return None
    logarithms = np.log(np.maximum(seconds, 1e-6))
    shortfall = np.cumsum(logarithms.mean() - logarithms)
    turn = _FEWEST_STEPS + int(shortfall[_FEWEST_STEPS - 1 : count - _FEWEST_STEPS].argmax())
    before, after = float(np.median(seconds[:turn])), float(np.median(seconds[turn:]))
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
    if np.sum([after - before for before, after in own.values()], axis=0).max() < rise / 2:
        own = {part: medians(times.parts[part]) for part in LABELS if part not in ("evaluation", "saving")}
    part = max(own, key=lambda part: (own[part][1] - own[part][0]).max())
    before, after = own[part]
    worst = int((after - before).argmax())
    ranks = [
        rank for rank, gain in zip(times.ranks, after - before, strict=True) if gain >= (after - before)[worst] / 2
    ]
    return part, ranks, before[worst], after[worst]


def _longer_batches(case: Case, rank: int, step: int) -> list[str]:
    rows = case.run.ranks[rank].curves()
    rows = rows.where(rows.has("tokens"))
    before, after = rows["tokens"][rows["step"] < step], rows["tokens"][rows["step"] >= step]
    if not (len(before) and len(after)) or np.median(after) < 1.3 * np.median(before):
        return []
    return [f"Its batches grew too, from {np.median(before):,.0f} labels to {np.median(after):,.0f}."]


def survey(case: Case) -> Iterator[Finding]:
    times = case.times
    turn = _turning_point(times.seconds) if len(times.steps) else None
    if turn is None:
        return
    step = int(times.steps[turn])
    before, after = float(np.median(times.seconds[:turn])), float(np.median(times.seconds[turn:]))
    part, ranks, part_before, part_after = _what_grew(times, turn, after - before)
    lost = (after - before) * (times.steps[-1] - step + 1)
    yield Finding(
        f"the steps are {after / before:.1f} times slower from step {step} on, mostly in {LABELS[part]}",
        severity="warning" if after >= _WARNED_FACTOR * before and lost >= _WARNED_SECONDS else "info",
        ranks=ranks,
        step=step,
        evidence=[
            f"The median step went from {seconds_text(before)} to {seconds_text(after)}, by {times.clock}.",
            f"On {rank_list(ranks)}, that part went from {seconds_text(part_before)} to {seconds_text(part_after)}.",
            *_longer_batches(case, ranks[0], step),
        ],
        fix=known.FIX,
    )


RULE = Rule(known.CAUSE, survey=survey, precedence=8, evidence="absence")
