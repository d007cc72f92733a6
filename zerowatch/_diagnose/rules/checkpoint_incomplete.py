"""Finds the cause `checkpoint-incomplete` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import amount, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import checkpoint_incomplete as known


def explain(case: Case, failure: Failure) -> Finding | None:
    load = failure.failed_load
    if load is None or load.tag is None:
        return None
    cut_short = [file for file in load.files if file.is_cut_short]
    if cut_short:
        summary = f"{cut_short[0].name} in the checkpoint {load.tag} is cut short"
        evidence = [f"It has {amount(cut_short[0].size)}, and lacks the index that ends such a file."]
    elif load.missing:
        is_absent = load.missing == [load.tag]
        summary = f"there is no checkpoint {load.tag}" if is_absent else f"the checkpoint {load.tag} lacks files"
        evidence = [f"On {failure.process.host}, this is missing: {some(load.missing)}."]
    else:
        return None
    return failure.finding(
        summary, sites=[failure.site("the load")], evidence=evidence, fix=known.resume_earlier(load.other_tags)
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=2)
