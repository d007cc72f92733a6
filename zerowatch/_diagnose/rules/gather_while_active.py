"""A gather ran inside a forward, a backward or a hook that was using the weight.

While a module runs, ZeRO-3 has already gathered its weights and marked them as in use. `GatheredParameters` on one
of them does nothing on entry, and on exit tries to free a weight that the module still needs.

**Fix.** Remove the gather and use the weight directly. To gather several weights of which some may be in use, pass
only those whose `ds_status` is `NOT_AVAILABLE`, or move the gather out of the pass.
"""

from __future__ import annotations

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.holding import find_holding
from zerowatch._diagnose.rules import Rule


def explain(case: Case, failure: Failure) -> Finding | None:
    holding = find_holding(failure)
    if holding is None or holding.hold is None or holding.reason != "running":
        return None
    return holding.finding(
        f"a weight was gathered while {holding.module} was using it",
        evidence=[
            f"{holding.introduction} Its {holding.hold.reason} was under way, so ZeRO-3 had already "
            "gathered the weight.",
            "On exit, GatheredParameters tried to free it from under the module.",
        ],
        fix=f"drop the gather around {holding.parameters[0]}, which is already whole there; or move the gather "
        "out of the pass",
        wont_help=["setting modifier_rank", "another DeepSpeed version"],
    )


RULE = Rule("gather-while-active", __doc__, ("active-sub-modules",), explain)
