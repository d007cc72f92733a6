"""A gather met a module that backward had left active.

ZeRO-3 releases a module's weights when the gradient of its input arrives. A module whose input needs no gradient,
such as an embedding or the first trainable layer after frozen ones, gets no such signal. It stays active until the
optimizer steps. `GatheredParameters` between a backward and that step therefore cannot free the weight on exit.

**Fix.** Gather after the optimizer has stepped: with gradient accumulation, at the end of a window. DeepSpeed 0.19.3
and later release these modules when backward ends. The error's hint about `modifier_rank` does not apply.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import FreedInUse
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._known.advice import either
from zerowatch._known.releases import Versions
from zerowatch._known.symptoms.active_sub_modules import RELEASES_LEFTOVERS


def _fix(versions: Versions, has_trainer: bool) -> str:
    when = "in on_step_end or on_step_begin" if has_trainer else "after the engine.step() that ends a window"
    return either(f"gather only once the optimizer has stepped ({when})", RELEASES_LEFTOVERS.upgrade(versions))


def refine(case: Case, failure: Failure, breach: FreedInUse) -> Finding | None:
    holding = breach.holding
    if holding.hold is None or holding.reason != "leftover":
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
        fix=_fix(case.versions, has_trainer=failure.process.last(notes.Trainer) is not None),
        wont_help=["setting modifier_rank", "changing the size of the dataset"],
    )


CAUSE = Cause(
    "gather-before-release",
    __doc__,
    symptoms=("active-sub-modules",),
    law=Law.WHOLE_WEIGHTS,
    refines={FreedInUse: refine},
)
