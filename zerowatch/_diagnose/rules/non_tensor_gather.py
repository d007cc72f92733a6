"""Finds the cause `non-tensor-gather` in a recording."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import non_tensor_gather as known

_SCALAR = re.compile(r"(u?int|float|bool)_?\d*|NoneType")


def explain(case: Case, failure: Failure) -> Finding | None:
    calls = [f for f in failure.frames_in("gather_for_metrics", "gather_object", "gather") if "accelerate" in f.library]
    if failure.note.type != "TypeError" or not calls:
        return None
    given = next((kind for name, kind in calls[0].argument_types.items() if name != "self"), "")
    if not _SCALAR.fullmatch(given):
        return None
    function = calls[0].function
    caller = failure.frames[failure.frames.index(calls[0]) - 1]
    needed = "a tensor" if function == "gather" else "a tensor or a list"
    evidence = [f"{function} was given a Python {given}, where it needs {needed}."]
    if function == "gather_for_metrics":
        evidence.append("It passed the value on to gather_object, which tried to iterate over it.")
    fix = known.GATHER_THE_TENSOR
    if library := caller.package:
        evidence.append(f"The call is in {library}'s own {caller.name}, not in your code.")
        fix = known.upgrade_or_patch(library, fix)
    return failure.finding(
        f"a Python {given} was passed to {function}",
        symptom="gather-for-metrics",
        sites=[failure.site("the call")],
        evidence=evidence,
        fix=fix,
        wont_help=[
            "DeepSpeed or accelerate versions",
            "gather_for_metrics on the tensor, for a sum: it trims the last batch",
        ],
    )


RULE = Rule(known.CAUSE, explain=explain)
