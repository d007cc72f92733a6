"""Finds the cause `empty-parameter` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import empty_parameter as known


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.symptom != "param-status":
        return None
    empty = [tensor for _, tensor in failure.tensors() if tensor.full_shape and 0 in tensor.full_shape]
    aliases = failure.names.parameter(empty[0].parameter) if empty else []
    # A deep copy of a partitioned model has weights with no elements too.
    if not aliases or not failure.process.has_probe("weights") or failure.process.pinned(notes.Copy):
        return None
    weight = aliases[0]
    return failure.finding(
        f"{weight.name} has no elements, so ZeRO-3 cannot gather it",
        modules=[weight.module],
        parameters=[weight.name],
        evidence=[f"It was built with shape {weight.shape}. DeepSpeed skips its gather, and then finds it not whole."],
        fix=known.make_a_buffer(weight.name),
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=3)
