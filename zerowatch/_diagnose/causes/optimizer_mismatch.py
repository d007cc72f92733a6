"""The optimizer's parameter groups are not those that the engine works with.

DeepSpeed takes empty groups out of the optimizer. A scheduler that was built before has counted them, and torch from
2.10 checks the count. LoRA leaves the usual group of weights without decay empty.

ZeRO-3 also partitions only what the model holds. A parameter that is in the optimizer alone, such as a loss's own or
one that was replaced after the optimizer was built, has none of DeepSpeed's attributes.

**Fix.** Leave empty groups out. Build the optimizer last, from `model.parameters()`, and make every trained parameter
a part of the model.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, counted, some
from zerowatch._diagnose.laws.hooked_model import GroupsDropped, OutsideTheModel, WrappedOptimizer
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes

_LEAVE_OUT_EMPTY_GROUPS = "leave empty groups out when the optimizer is built"
_UNDER_A_TRAINER = "define the optimizer in the DeepSpeed configuration, or pass one with no empty group"
_SCHEDULE_FIRST = "build the scheduler on your own optimizer, and pass it to deepspeed.initialize as lr_scheduler"
_BUILD_LAST = (
    "make those parameters a part of the model, and build the optimizer once that is complete, from model.parameters()"
)


def _dropped_groups(case: Case, failure: Failure, breach: GroupsDropped) -> Finding:
    dropped = breach.note
    site = failure.names.site(dropped.site)
    empty = [number for number, size in enumerate(dropped.before) if not size]
    which = f"param_groups[{empty[0]}] was empty, and building" if empty else "Building"
    return failure.finding(
        "DeepSpeed dropped an empty parameter group that the scheduler had counted",
        sites=[Site.of("where the engine was built", site), failure.site()],
        evidence=[
            f"The optimizer had {len(dropped.before)} groups, of {some(dropped.before, 6)} parameters.",
            f"{which} the engine{at(site)} left {counted(dropped.after, 'group')}.",
        ],
        fix=_UNDER_A_TRAINER if failure.process.pinned(notes.TrainCall) else _LEAVE_OUT_EMPTY_GROUPS,
    )


def _outside_the_model(case: Case, failure: Failure, breach: OutsideTheModel) -> Finding:
    build = breach.note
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
        fix=_BUILD_LAST,
    )


def _wrapped(case: Case, failure: Failure, breach: WrappedOptimizer) -> Finding:
    evidence = [
        f"deepspeed.initialize returns a {breach.subject}, which wraps the optimizer and is not one of torch's."
    ]
    return failure.finding("a scheduler was given DeepSpeed's wrapper", evidence=evidence, fix=_SCHEDULE_FIRST)


CAUSE = Cause(
    "optimizer-mismatch",
    __doc__,
    symptoms=("empty-param-group",),
    law=Law.HOOKED_MODEL,
    refines={GroupsDropped: _dropped_groups, OutsideTheModel: _outside_the_model, WrappedOptimizer: _wrapped},
    is_always_seen=True,
)
