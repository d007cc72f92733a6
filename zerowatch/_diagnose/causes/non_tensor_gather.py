"""A Python scalar went to `gather_for_metrics`.

Given anything but tensors, accelerate's `gather_for_metrics` turns to `gather_object`, which expects a list from
each rank and flattens them. A number, usually from `.item()`, cannot be flattened. It works on one process, because
nothing is gathered there, and has nothing to do with ZeRO.

**Fix.** Gather the tensor and call `.item()` last. For sums and counts use `accelerator.gather`:
`gather_for_metrics` trims an uneven last batch, which makes a total too low.
"""

from __future__ import annotations

import re

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure

_SCALAR = re.compile(r"(u?int|float|bool)_?\d*|NoneType")


def _upgrade_or_patch(library: str, fix: str) -> str:
    return f"upgrade {library}, or patch that call: {fix}"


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
    fix = "gather the tensor and call .item() last: accelerator.gather(count).sum().item()"
    if library := caller.package:
        evidence.append(f"The call is in {library}'s own {caller.name}, not in your code.")
        fix = _upgrade_or_patch(library, fix)
    return failure.finding(
        f"a Python {given} was passed to {function}",
        symptom="gather-for-metrics",
        sites=[failure.site("the call")],
        evidence=evidence,
        fix=fix,
        wont_help=[
            "another release of DeepSpeed or accelerate",
            "passing the tensor to gather_for_metrics: it trims the last batch, so a sum comes out wrong",
        ],
    )


CAUSE = Cause("non-tensor-gather", __doc__, symptoms=("gather-for-metrics",), explain=explain)
