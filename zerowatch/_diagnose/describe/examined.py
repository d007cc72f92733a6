"""What a recording let zerowatch examine, and what it did not, so that "no fault found" promises no more."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes, tables
from zerowatch._format.layout import ProbeName
from zerowatch._known import thresholds
from zerowatch._known.warnings import same_batches
from zerowatch._read.process import Process
from zerowatch._read.series import Rows

_Check = tuple[str, str | None]  # a subject, with the reason why it could not be examined


def _needs(steps: int, recorded: int) -> str | None:
    return None if recorded >= steps else f"needs {steps} steps"


def _why_no_steps(process: Process, probe: ProbeName) -> str | None:
    if not any(engine.trains for engine in process.pinned(notes.Engine)):
        return "recorded only for a DeepSpeed engine that trains"
    if not (process.has_probe("engine") and process.has_probe(probe)):
        return "a probe was off"
    return None if len(process.curves()) else "the engine took no step"


def _why_no_spike(rows: Rows) -> str | None:
    losses = rows["loss"][np.isfinite(rows["loss"] + rows["grad_norm"])]
    if len(losses) and (losses.min() <= 0 or np.median(losses) <= thresholds.LOWEST_STEADY_LOSS):
        return "the loss lies too near 0"
    return _needs(thresholds.SPIKE_STEPS + 1, len(losses))


def _why_no_zero_gradient(process: Process, rows: Rows) -> str | None:
    """A gradient that has been seen needs no long wait, whatever the loss."""
    has_generated = any(phase.name in ("generate", "reward") for phase in process.table(tables.Phase).values())
    is_unrewarded = has_generated and not (rows["grad_norm"] > 0).any()
    if is_unrewarded and len(rows) < thresholds.UNREWARDED_STEPS:
        return f"it is zero so far, and in RL that needs {thresholds.UNREWARDED_STEPS} steps"
    return _needs(thresholds.STREAK_STEPS, len(rows))


def _learning(process: Process) -> Iterator[_Check]:
    rows = process.curves()
    engines = rows["engine"].astype(int)
    rows = rows.where(engines == np.bincount(engines, minlength=1).argmax())  # each engine's steps count apart
    no_steps = _why_no_steps(process, "curves")

    def lacks(column: str, reason: str) -> str | None:
        return no_steps or (None if rows.has(column).any() else reason)

    no_loss = lacks("loss", "the loss did not pass through engine.backward")
    no_norm = lacks("grad_norm", "this optimizer does not show its gradient norm")
    no_streak = _needs(thresholds.STREAK_STEPS, len(rows))
    yield "NaN in the loss", no_loss
    yield "NaN in the gradients", no_norm
    yield "a gradient that stays zero", no_norm or _why_no_zero_gradient(process, rows)
    yield "spikes", no_loss or no_norm or _why_no_spike(rows)
    is_seeking_scale = len(rows) and rows["skipped"].all()
    yield "skipped steps", no_steps or ("fp16 is still lowering its scale" if is_seeking_scale else no_streak)
    yield "the learning rate", lacks("learning_rate", "it is not a plain number") or no_streak
    yield "masked labels", lacks("tokens", "the loss is no cross-entropy, and no input is `labels`") or no_streak
    no_weights = _why_no_steps(process, "gradients")
    if not any(engine.trains and engine.stage == 3 for engine in process.pinned(notes.Engine)):
        no_weights = no_weights or "needs ZeRO-3"
    yield "weights without a gradient", no_weights or _needs(thresholds.GRADIENT_STEPS, len(rows))
    yield "weights that never run", no_weights or _needs(thresholds.UNUSED_STEPS, len(rows))


def _resources(case: Case) -> Iterator[_Check]:
    process = case.run.first
    no_steps = _why_no_steps(process, "usage")
    steps = int(process.usage()["is_whole"].sum())
    warm_up = thresholds.WARM_UP_STEPS
    yield "growth of memory", no_steps or _needs(warm_up + thresholds.GROWTH_STEPS + thresholds.TRACED_STEPS, steps)
    # Times are compared only where every recording is whole.
    no_times = no_steps or (None if case.is_whole else "not every rank's is recorded whole")
    yield "steps that get slower", no_times or _needs(warm_up + 2 * thresholds.SLOWDOWN_STEPS, steps)
    if case.run.world > 1:
        yield "a slow rank", no_times or _needs(warm_up + thresholds.STRAGGLER_STEPS, steps)


def _logged(process: Process) -> Iterator[_Check]:
    """Only what this kind of trainer logs."""
    logs = process.logged()
    names = {name for note in logs for name in note.values}
    too_few = _needs(thresholds.STREAK_STEPS, logs[-1].step if logs else 0)
    if names & {"frac_reward_zero_std", "reward_std"}:
        yield "the rewards", too_few
    if names >= {"reward", "kl"}:
        yield "the KL", too_few
    if "rewards/margins" in names:
        yield "the preference margin", too_few
    if "eval_loss" in names:
        yield "the evaluation loss", None


def _as_asked(case: Case) -> Iterator[_Check]:
    updates = case.run.first.last(notes.Updates)
    if updates is not None:
        yield "settings that the engine ignores", None
        yield "accumulation and the schedule", _needs(thresholds.FIRST_UPDATES, len(updates.backwards))
    if case.run.world > 1 and len(case.ranks_with(notes.Buffers, lambda note: note.hashes)) == case.run.world:
        yield "buffers that differ between ranks", None


def _why_no_order(case: Case) -> str | None:
    alignment = case.alignment
    if len(alignment.ranks) < case.run.world or alignment.lost_conflict:
        return "not every rank's is recorded whole"
    return None if any(len(members) > 1 for members in alignment.members.values()) else "none was issued"


def _why_no_batches(case: Case) -> str | None:
    process = case.run.first
    batches = process.last(notes.Batches)
    if batches is None:
        too_few = _needs(thresholds.BATCHES_COMPARED, len(process.curves()))
        return _why_no_steps(process, "curves") or too_few or "the inputs are not plain tensors"
    if not same_batches.should_differ(batches):
        return "ranks may rightly share these"
    return None if len(case.ranks_with(notes.Batches)) == case.run.world else "not every rank's is recorded whole"


def _checks(case: Case) -> Iterator[_Check]:
    run = case.run
    process = case.run.first
    if run.world > 1:
        yield "the order of collectives", _why_no_order(case)
        yield "shared batches", _why_no_batches(case)
    yield from _learning(process)
    yield from _logged(process)
    yield from _as_asked(case)
    yield from _resources(case)
    no_loads = None if process.has_probe("loading") else "a probe was off"
    if process.header.joined_late:
        no_loads = "the recording began too late; ZEROWATCH=1 sees them"
    yield "loads and merges", no_loads or (None if process.counts_steps else "no engine or trainer was built")
    no_watch = no_loads or (None if process.has_probe("placeholders") else "a probe was off")
    if process.pinned(notes.Partitioned):
        yield "uses of partitioned weights before the first pass", no_watch
    only_deep = None if process.header.deep else "needs ZEROWATCH=deep"
    yield "writes to gathered weights", only_deep
    yield "uses of partitioned weights during training", only_deep or no_watch
    if unseen := [*run.missing, *(each.rank for each in run.processes if each.damage)]:
        yield f"anything on {rank_list(unseen)}", "that recording is missing or damaged"


def describe_examined(case: Case) -> tuple[list[str], list[str]]:
    """The subjects that were examined; and those that were not, each with its reason."""
    checks = list(_checks(case))
    by_reason: dict[str, list[str]] = {}
    for subject, reason in checks:
        if reason:
            by_reason.setdefault(reason, []).append(subject)
    missed = [f"{', '.join(subjects)} ({reason})" for reason, subjects in by_reason.items()]
    return [subject for subject, reason in checks if not reason], missed
