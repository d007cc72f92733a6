"""The other ranks wait for one that is slower.

Every step waits for the slowest rank, and a profile of any other shows only communication. zerowatch sets each rank's
own work, without its waits, against the others'. A rank is named if it is behind by a quarter of the step in at least
five steps and 15% of them, three times as often as any other. In a run of 50 steps or more, a tenth of the step is
enough if it holds in nine steps of ten. In a shorter one, the lag must also be four times the usual change from step to
step.

**Fix.** For data, give the loader workers or faster storage. For the passes, balance the batches' lengths, and check
that rank's device for throttling.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, seconds_text
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.resources.slow_module import slow_module
from zerowatch._diagnose.model.resources.times import LABELS, Times
from zerowatch._format import notes, tables
from zerowatch._known.job_settings import JobSettings
from zerowatch._known.thresholds import STRAGGLER_STEPS
from zerowatch._read.process import Process
from zerowatch._read.series import Column, Mask

_LEAST_SHARE_OF_STEPS = 0.15
_LEAST_SECONDS = 0.03
_LONG_RUN = 50
_WARNED_SHARE = 0.25
_WARNED_SECONDS = 5
_FIX = {
    "data": "give the loader workers (num_workers, or dataloader_num_workers), prepare the data beforehand, or move it "
    "to local storage",
    "optimizer": "with offload, check that rank's cores, NUMA node and NVMe; otherwise its device",
    "generation": "its completions are longer, or its device is slower: cap the length, or balance the prompts",
    "other": "look at what the script does on that rank between the engine's calls: reading data without a DataLoader, "
    "logging, or a reward",
}


def _fix(part: str, settings: JobSettings) -> str:
    if part in _FIX:
        return _FIX[part]
    ways = f"{settings.group_by_length}, or packing" if settings.group_by_length else "by packing, or by sorting"
    return (
        f"if that rank's batches are longer, balance them ({ways}); otherwise check its device for throttling and for "
        "other users"
    )


def _usual(values: Column) -> Column:
    """The lower median over ranks, so that of two ranks it is the quicker."""
    usual: Column = np.sort(values, axis=0)[(len(values) - 1) // 2]
    return usual


def _slow_places(work: Column, seconds: Column) -> Mask:
    """For each rank, whether it keeps falling behind. Noise, and batches of varied length, hit every rank in turn."""
    steps = len(seconds)
    lag = work - _usual(work)
    least_lag = np.maximum(0.25 * seconds, _LEAST_SECONDS)
    if steps < _LONG_RUN:  # too few for the counts alone to rule out chance
        least_lag = np.maximum(least_lag, 4 * np.median(np.abs(np.diff(_usual(work)))))
    counts = (lag > least_lag).sum(axis=1)
    usual = np.sort(counts)[(len(counts) - 1) // 2]
    # Of many ranks, one is the unluckiest by chance.
    least = max(STRAGGLER_STEPS, _LEAST_SHARE_OF_STEPS * steps, 3 * usual + 2 * np.log2(len(lag)) * (usual > 0))
    is_slow: Mask = counts >= least
    if steps >= _LONG_RUN:
        is_slow |= (lag > np.maximum(0.1 * seconds, _LEAST_SECONDS)).mean(axis=1) >= 0.9
    return is_slow


def _sites(process: Process, part: str) -> list[Site]:
    names = process.names
    if part == "data":
        start = process.last(notes.DataStart)
        return [Site.of("the loader", names.site(start.site))] if start else []
    wanted = {"optimizer": "step", "generation": "generate", "other": "forward"}.get(part, part)
    phase = next((row for row in process.table(tables.Phase).values() if row.name == wanted), None)
    label = "the loop's forward pass" if part == "other" else "the slow call"
    return [Site.of(label, names.site(phase.site))] if phase else []


def _compare(case: Case, times: Times) -> Finding | None:
    if len(times.steps) < STRAGGLER_STEPS:
        return None
    own = times.own_work()
    work = np.sum(list(own.values()), axis=0)
    lag = work - _usual(work)
    is_slow = _slow_places(work, times.seconds)
    if not is_slow.any():
        return None
    worst = int(np.where(is_slow, lag.sum(axis=1), 0).argmax())
    quickest = int(lag.sum(axis=1).argmin())
    part = max(own, key=lambda part: (own[part][worst] - _usual(own[part])).sum())
    process = case.run.ranks[times.ranks[worst]]
    peer = case.run.ranks[times.ranks[quickest]]
    ranks = [rank for rank, slow in zip(times.ranks, is_slow, strict=True) if slow]
    lost = float(np.maximum(0, lag[worst]).sum())
    share = lost / times.seconds.sum()
    is_on_host = not times.is_on_device
    module = slow_module(process, peer, part) if is_on_host and part in ("forward", "backward") else None
    where = LABELS[part] if module is None else f"the {part} of {module or 'the root module'}"
    return Finding(
        f"the other ranks wait for {rank_list(ranks)}, which {'loses' if len(ranks) == 1 else 'lose'} time in {where}",
        severity="warning" if share >= _WARNED_SHARE and lost >= _WARNED_SECONDS else "info",
        confidence="established" if is_on_host else "likely",
        ranks=ranks,
        modules=[module] if module else [],
        sites=_sites(process, part),
        evidence=[
            f"In a step, {LABELS[part]} takes {seconds_text(own[part][worst].mean())} on rank {process.rank}, and "
            f"{seconds_text(own[part][quickest].mean())} on rank {peer.rank}.",
            f"Waiting for it takes {share:.0%} of the {len(times.steps)} steps that were compared, by {times.clock}.",
        ],
        fix=_fix(part, process.settings),
    )


def survey(case: Case) -> Iterator[Finding]:
    if len(case.run.ranks) < 2:
        return
    finding = _compare(case, case.times.with_waits())
    if finding is None and not case.times.has_all_waits:  # the other steps still show a slow host
        finding = _compare(case, case.times)
    if finding:
        yield finding


CAUSE = Cause("straggler", __doc__, law=Law.STEADY, survey=survey, evidence="absence", is_fixed_in_code=False)
