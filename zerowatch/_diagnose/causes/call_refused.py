"""A library checked how it was being used, and refused.

The error is no echo of an earlier fault. DeepSpeed, accelerate, transformers, TRL or peft raised it on purpose, on
every rank and outside any pass, about a call or a combination of settings that it does not support. Its own message
gives the reason, so the finding quotes that whole.

**Fix.** Change the call or the setting that the message names.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.describe.libraries import library_name
from zerowatch._diagnose.describe.unexplained import describe_failure
from zerowatch._diagnose.findings.finding import Detail, Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._known.releases import TRAINING_STACK

_LONGEST_MESSAGE = 800
# Assertions here are about ZeRO's own state, which an earlier fault may have spoilt.
_INTERNALS = ("deepspeed.runtime.zero.", "deepspeed.comm", "deepspeed.runtime.utils")


def describe(case: Case, failure: Failure) -> Finding | None:
    frame = failure.frames[-1] if failure.frames else None
    if frame is None or not frame.raises or frame.package not in TRAINING_STACK or failure.symptom is not None:
        return None
    if failure.note.type in ("AttributeError", "KeyError", "IndexError") or not failure.message.strip():
        return None
    is_in_a_pass = failure.note.in_module_call or failure.moment.phase("forward", "backward", "step")
    is_internal = frame.library.startswith(_INTERNALS) and not failure.frames_in("__init__")
    if is_in_a_pass or is_internal or case.divergence or case.spared or failure.note.earlier:
        return None
    library = library_name(frame.package or "")
    finding = describe_failure(case, failure)
    finding.summary = f"{library} refused this use, in {frame.name}"
    finding.confidence = "likely"
    finding.fix = Detail(f"do as {library}'s message says")
    if len(failure.message) <= _LONGEST_MESSAGE:
        finding.error = f"{failure.note.type}: {' '.join(failure.message.split())}"
    return finding


CAUSE = Cause("call-refused", __doc__, describe=describe)
