"""Finds the cause `optimizer-mismatch` in a recording."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import optimizer_mismatch as known

_ABOUT_MARKS = re.compile(r"object has no attribute '(ds_\w+|partition\w*|all_gather\w*)'")


def _dropped_groups(failure: Failure) -> Finding | None:
    dropped = failure.process.last(notes.GroupsDropped)
    if failure.symptom != "empty-param-group" or dropped is None:
        return None
    site = failure.names.site(dropped.site)
    empty = [number for number, size in enumerate(dropped.before) if not size]
    which = f"Group {empty[0]} was empty, and building" if empty else "Building"
    return failure.finding(
        "DeepSpeed dropped an empty parameter group that the scheduler had counted",
        sites=[Site.of("where the engine was built", site), failure.site()],
        evidence=[
            f"The optimizer had {len(dropped.before)} groups, of {some(dropped.before, 6)} parameters.",
            f"{which} the engine{at(site)} left {dropped.after}.",
        ],
        fix=known.UNDER_A_TRAINER if failure.process.pinned(notes.TrainCall) else known.LEAVE_OUT_EMPTY_GROUPS,
    )


def _outside_the_model(failure: Failure) -> Finding | None:
    build = failure.process.last(notes.Build)
    is_about_marks = _ABOUT_MARKS.search(failure.message) or failure.note.type == "KeyError"
    if not (build and build.outside_model and is_about_marks and failure.frames[-1].package == "deepspeed"):
        return None
    return failure.finding(
        "the optimizer holds parameters that the model does not",
        confidence="likely" if failure.note.type == "KeyError" else "established",
        model=build.class_,
        sites=[Site.of("where the engine was built", failure.names.site(build.site))],
        evidence=[
            f"Their shapes are {some(build.outside_model)}. They belong to something else, or the model's own were "
            "replaced after the optimizer was built.",
            "ZeRO-3 partitions only what the model holds, and its optimizer works only on partitioned weights.",
        ],
        fix=known.BUILD_LAST,
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    if wrapper := re.fullmatch(r"(DeepSpeed\w+) is not an Optimizer", failure.message):
        evidence = [
            f"deepspeed.initialize returns a {wrapper[1]}, which wraps the optimizer and is not one of torch's."
        ]
        return failure.finding("a scheduler was given DeepSpeed's wrapper", evidence=evidence, fix=known.SCHEDULE_FIRST)
    return _dropped_groups(failure) or _outside_the_model(failure)


RULE = Rule(known.CAUSE, explain=explain, precedence=4)
