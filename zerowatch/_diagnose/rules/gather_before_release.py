"""A gather met a module that backward had left active.

ZeRO-3 releases a module's weights when the gradient of its input arrives. A module whose input needs no gradient,
such as an embedding or the first trainable layer after frozen ones, gets no such signal. It stays active until the
optimizer steps. `GatheredParameters` between a backward and that step therefore cannot free the weight on exit.

**Fix.** Gather after the optimizer has stepped: with gradient accumulation, at the end of a window. DeepSpeed 0.19.3
and later release these modules when backward ends. The error's hint about `modifier_rank` does not apply.
"""

from __future__ import annotations

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.holding import find_holding
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import counted, either, upgrade


def explain(case: Case, failure: Failure) -> Finding | None:
    holding = find_holding(failure)
    if holding is None or holding.hold is None or holding.reason != "leftover":
        return None
    evidence = [
        f"{holding.introduction} Its {holding.hold.reason} began at step {holding.hold.step}, and nothing released it: "
        "a module whose input needs no gradient stays active until the optimizer steps."
    ]
    for number, steps, backwards in failure.origin["engines"]:
        engine = failure.names.engine(number)
        if backwards and engine.get("model") == holding.module.model:
            evidence.append(
                f"The gather came after {counted(backwards, 'backward pass', 'backward passes')} of a window of "
                f"{engine['accumulation']}, before DeepSpeed's optimizer step {steps + 1}."
            )
    when = (
        "in on_step_end or on_step_begin"
        if failure.process.last("trainer")
        else "after the engine.step() that ends a window"
    )
    return holding.finding(
        "weights were gathered between a backward pass and its optimizer step",
        evidence=evidence,
        fix=either(
            [f"gather only once the optimizer has stepped ({when})", *upgrade(case.versions, "deepspeed", "0.19.3")]
        ),
        wont_help=["setting modifier_rank", "changing the size of the dataset"],
    )


RULE = Rule("gather-before-release", __doc__, ("active-sub-modules",), explain)
