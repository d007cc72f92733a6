"""A gather ran inside a forward, a backward or a hook that was using the weight.

While a module runs, ZeRO-3 has already gathered its weights and marked them as in use. `GatheredParameters` on one
of them does nothing on entry, and on exit tries to free a weight that the module still needs.

**Fix.** Remove the gather and use the weight directly. To gather several weights of which some may be in use, pass
only those whose `ds_status` is `NOT_AVAILABLE`, or move the gather out of the pass.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import FreedInUse
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure


def _drop_the_gather_of(weight: str) -> str:
    return f"drop the gather around {weight}, which is already whole there; or move the gather out of the pass"


def refine(case: Case, failure: Failure, breach: FreedInUse) -> Finding | None:
    holding = breach.holding
    if holding.hold is None or holding.reason != "running":
        return None
    return holding.finding(
        f"a weight was gathered while {holding.module} was using it",
        evidence=[
            f"{holding.introduction} Its {holding.hold.reason} was under way, so ZeRO-3 had already "
            "gathered the weight.",
            "On exit, GatheredParameters tried to free it from under the module.",
        ],
        fix=_drop_the_gather_of(holding.parameters[0]),
        wont_help=["setting modifier_rank", "another DeepSpeed version"],
    )


CAUSE = Cause(
    "gather-while-active",
    __doc__,
    symptoms=("active-sub-modules",),
    law=Law.WHOLE_WEIGHTS,
    refines={FreedInUse: refine},
)
