"""Finds the cause `call-refused` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.describe.unexplained import describe_failure
from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import call_refused as known

_LIBRARIES = {
    "deepspeed": "DeepSpeed",
    "accelerate": "accelerate",
    "transformers": "transformers",
    "trl": "TRL",
    "peft": "peft",
}
_LONGEST_MESSAGE = 800
# Assertions here are about ZeRO's own state, which an earlier fault may have spoilt.
_INTERNALS = ("deepspeed.runtime.zero.", "deepspeed.comm", "deepspeed.runtime.utils")


def explain(case: Case, failure: Failure) -> Finding | None:
    frame = failure.frames[-1] if failure.frames else None
    if frame is None or not frame.raises or frame.package not in _LIBRARIES or failure.symptom is not None:
        return None
    if failure.note.type in ("AttributeError", "KeyError", "IndexError") or not failure.message.strip():
        return None
    is_in_a_pass = failure.note.in_module_call or failure.moment.phase("forward", "backward", "step")
    is_internal = frame.library.startswith(_INTERNALS) and not failure.frames_in("__init__")
    if is_in_a_pass or is_internal or case.divergence or failure.note.earlier:
        return None
    library = _LIBRARIES[frame.package]
    finding = describe_failure(case, failure, says_unknown=False)
    finding.summary = f"{library} refused this use, in {frame.name}"
    finding.confidence = "likely"
    finding.fix = known.follow_the_message(library)
    if len(failure.message) <= _LONGEST_MESSAGE:
        finding.error = f"{failure.note.type}: {' '.join(failure.message.split())}"
    return finding


RULE = Rule(known.CAUSE, explain=explain, precedence=10)
