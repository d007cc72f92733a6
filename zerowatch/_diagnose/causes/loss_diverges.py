"""The loss goes up, and stays up.

A job has diverged if, for two steps in a row, its loss is over twice that of its first steps and higher by at least 2,
and its gradient norm has grown tenfold. That is a warning, unless the loss comes back. At a learning rate of 0.01 or
more, such a loss at the end is enough.

A loss whose last steps all lie above its first ones is `info`, since later data may be harder. It is a warning if the
last 20 steps are all over twice as high. The losses of RL, and those of jobs that train two models, are not examined.

**Fix.** Lower the learning rate, or warm it up. If it is low already, check the loss's sign, and the later data.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._format import notes, tables
from zerowatch._known import thresholds
from zerowatch._known.warnings import loss_diverges as known
from zerowatch._read.process import Process
from zerowatch._read.series import Column

_MOST_RANKS = 16
_LASTING_STEPS = 20
_RECKLESS_RATE = 0.01


def mean_losses(case: Case) -> Column:
    """Of each recorded step, over the ranks. Empty where a higher loss need not be a worse one."""
    curves = [process.curves() for process in case.run.processes[:_MOST_RANKS]]
    phases = case.run.first.table(tables.Phase).values()
    if len(set(curves[0]["engine"])) != 1 or any(phase.name in ("generate", "reward") for phase in phases):
        return np.empty(0)
    alike = [rows["loss"] for rows in curves if np.array_equal(rows["step"], curves[0]["step"])]
    losses: Column = np.mean(alike, axis=0)
    losses = losses[np.isfinite(losses)]
    return losses if len(losses) and losses.min() > 0 and losses[0] > thresholds.LOWEST_STEADY_LOSS else np.empty(0)


def shared_rise(case: Case) -> Shared[notes.Rise] | None:
    """The weights are the same on every rank, so a rise on a few comes from their batches."""
    shared = case.first_shared(notes.Rise)
    return shared if shared and 2 * len(case.ranks_with(notes.Rise)) > len(case.run.ranks) else None


def _highest_rate(process: Process) -> float | None:
    rows = process.curves()
    rates = rows.where(rows.has("learning_rate"))["learning_rate"]
    return float(rates.max()) if len(rates) else None


def _divergence(case: Case, shared: Shared[notes.Rise], losses: Column) -> Finding:
    rise = shared.note
    evidence = [f"The gradient norm went from {rise.first_norm:.3g} to {rise.grad_norm:.3g} with it."]
    has_come_back = len(losses) > 0 and losses[-3:].max() < rise.first_loss
    if len(losses):
        evidence.append(f"The last recorded loss is {losses[-1]:.3g}.")
    return Finding(
        known.what(rise) + (", and came back" if has_come_back else ""),
        severity="info" if has_come_back else "warning",
        ranks=sorted(case.run.ranks),
        step=rise.at_step,
        model=shared.process.names.engine_model(rise.engine),
        sites=[Site.of("the backward pass", shared.process.names.site(rise.site))],
        evidence=evidence,
        fix=known.fix(_highest_rate(shared.process)),
    )


def _thrown(case: Case, losses: Column) -> Finding | None:
    """Under a reckless rate, the loss is proof enough without the gradient."""
    rate = _highest_rate(case.run.first)
    if len(losses) < 3 or (rate or 0) < _RECKLESS_RATE:
        return None
    if losses[-1] <= max(2 * losses[0], losses[0] + 2) or losses[-2] <= 1.2 * losses[0]:
        return None
    return Finding(
        f"the loss diverged, from {losses[0]:.3g} to {losses[-1]:.3g}",
        severity="warning",
        confidence="likely",
        ranks=sorted(case.run.ranks),
        evidence=["Those are the first step and the last, as the mean over the ranks."],
        fix=known.fix(rate),
    )


def _ends_higher(case: Case, losses: Column) -> Finding | None:
    first = losses[: min(max(3, len(losses) // 20), _LASTING_STEPS)]
    last = losses[-min(max(3, len(losses) // 4), _LASTING_STEPS) :]
    if len(losses) < thresholds.RISE_STEPS or last.min() <= 1.1 * first.max():
        return None
    return Finding(
        f"the loss ends above where it began: {np.median(first):.3g} at first, and {np.median(last):.3g} at the end",
        severity="warning" if len(last) == _LASTING_STEPS and last.min() > 2 * first.max() else "info",
        confidence="likely",
        ranks=sorted(case.run.ranks),
        evidence=[f"Each of the last {len(last)} steps is higher. If the later data is harder, that may be sound."],
        fix=known.fix(_highest_rate(case.run.first)),
    )


def survey(case: Case) -> Iterator[Finding]:
    losses = mean_losses(case)
    shared = shared_rise(case)
    if finding := _divergence(case, shared, losses) if shared else _thrown(case, losses) or _ends_higher(case, losses):
        yield finding


CAUSE = Cause("loss-diverges", __doc__, law=Law.LEARNS, survey=survey, is_fixed_in_code=False, needs_real_job=True)
