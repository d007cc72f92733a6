"""Finds the cause `gather-before-release` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.holding import find_holding
from zerowatch._format import notes
from zerowatch._known.causes import gather_before_release as known


def explain(case: Case, failure: Failure) -> Finding | None:
    holding = find_holding(failure)
    if holding is None or holding.hold is None or holding.reason != "leftover":
        return None
    evidence = [
        f"{holding.introduction} Its {holding.hold.reason} began at step {holding.hold.step}, and nothing released it: "
        "a module whose input needs no gradient stays active until the optimizer steps."
    ]
    for number, steps, backwards in failure.origin.engines:
        engine = failure.names.engine(number)
        if backwards and engine and engine.model == holding.module.model:
            evidence.append(
                f"The gather came after {counted(backwards, 'backward pass', 'backward passes')} of a window of "
                f"{engine.accumulation}, before DeepSpeed's optimizer step {steps + 1}."
            )
    return holding.finding(
        "weights were gathered between a backward pass and its optimizer step",
        evidence=evidence,
        fix=known.fix(case.versions, has_trainer=failure.process.last(notes.Trainer) is not None),
        wont_help=["setting modifier_rank", "changing the size of the dataset"],
    )


RULE = Rule(known.CAUSE, explain=explain)
