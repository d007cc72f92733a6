"""Failures that show only in the figures which a log ends with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.logs.known import describe_known
from zerowatch._known.symptom import ErrorText
from zerowatch._known.symptoms import loss_is_nan, loss_is_zero, loss_scale_overflow
from zerowatch._logs.log import Log
from zerowatch._logs.metrics import Metric

_STREAK = 3
_SKIPS_OF_A_HEALTHY_START = 20  # fp16 halves its scale from 2^16 or 2^32, and logs each such step's norm as NaN
_CONVERGED = 0.05


def _closing(metrics: list[Metric], holds: Callable[[Metric], bool]) -> list[Metric]:
    return list(itertools.takewhile(holds, reversed(metrics)))[::-1]


def _is_nan(value: float | None) -> bool:
    return value is not None and not math.isfinite(value)


def _is_masked_nan(metric: Metric) -> bool:
    """The root of the number of sub-groups. A clipped norm can look the same, but not beside a loss of 0."""
    if metric.norm is None or not 1 <= metric.norm < 8:
        return False
    return abs(math.sqrt(round(metric.norm**2)) - metric.norm) < 6e-4


def _not_finite(metrics: list[Metric]) -> tuple[list[Metric], str] | None:
    losses = _closing(metrics, lambda metric: _is_nan(metric.loss))
    if losses and len(metrics) > 1:
        return losses, f"the loss is {losses[-1].loss}"
    masked = _closing(metrics, lambda metric: _is_masked_nan(metric) and metric.norm == metrics[-1].norm)
    has_no_loss = metrics[-1].loss == 0 and not metrics[-1].is_rl
    if len(masked) >= _STREAK and has_no_loss:
        return masked, f"the gradient norm stands at {masked[0].norm:.4g}"
    norms = _closing(metrics, lambda metric: _is_nan(metric.norm))
    if len(norms) > _SKIPS_OF_A_HEALTHY_START or (len(norms) >= _STREAK and has_no_loss):
        return norms, f"the gradient norm is {norms[-1].norm}"
    return None


def _zero_loss(metrics: list[Metric]) -> list[Metric]:
    zeros = _closing(metrics, lambda metric: metric.loss == 0 and not metric.norm and not metrics[-1].is_rl)
    has_converged = len(zeros) < len(metrics) and metrics[-len(zeros) - 1].loss < _CONVERGED
    return zeros if len(zeros) >= _STREAK and not has_converged else []


def _overflows(log: Log) -> list[Finding]:
    if (overflows := log.overflows) is None:
        return []
    scales = " to ".join(dict.fromkeys([f"{overflows.first_scale:,}", f"{overflows.last_scale:,}"]))
    finding = Finding("", severity="warning")
    describe_known(finding, loss_scale_overflow.SYMPTOM, ErrorText("", ""), log)
    finding.summary = "the log stops at an fp16 overflow"
    finding.evidence += [
        f"It ends with {counted(overflows.count, 'skipped step')}, at a loss scale of {scales}.",
        "If the job is still there and prints nothing, it hangs: `zerowatch attach` shows where.",
    ]
    return [finding]


def curve_findings(log: Log) -> list[Finding]:
    metrics = log.metrics
    if metrics and (found := _not_finite(metrics)):
        symptom = loss_is_nan.SYMPTOM
        (streak, what) = found
    elif streak := _zero_loss(metrics):
        symptom = loss_is_zero.SYMPTOM
        what = "the loss is 0"
    else:
        return _overflows(log)
    evidence = [f"In the last {counted(len(streak), 'line')} of metrics, {what}."]
    had_a_loss = len(streak) < len(metrics)
    if had_a_loss:
        evidence.append(f"The loss before that was {metrics[-len(streak) - 1].loss:.4g}.")
    finding = Finding("", severity="warning", step=streak[0].step, evidence=evidence)
    describe_known(finding, symptom, ErrorText("", "clue:had-a-loss" if had_a_loss else ""), log)
    return [finding]
