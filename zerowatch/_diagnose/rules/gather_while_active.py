"""Finds the cause `gather-while-active` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.holding import find_holding
from zerowatch._known.causes import gather_while_active as known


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
        fix=known.drop_the_gather_of(holding.parameters[0]),
        wont_help=["setting modifier_rank", "another DeepSpeed version"],
    )


RULE = Rule(known.CAUSE, explain=explain)
