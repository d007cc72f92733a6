"""A GPU kernel failed, or the GPU itself did.

CUDA runs kernels after the calls that queue them have returned. A tripped assertion, an illegal access or an ECC error
is therefore reported by some later call, and the traceback's line and module are innocent. zerowatch names the rank
and the step, and a module only if the job ran with `CUDA_LAUNCH_BLOCKING=1`.

**Fix.** For an assertion or an illegal access, run again with `CUDA_LAUNCH_BLOCKING=1`, which makes the traceback
right. The usual cause is an index past the end of a table: a token id, a position or a label. For an ECC or NVLink
error, take that GPU out of service.
"""

from __future__ import annotations

import re

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.replay.moment import lead_up, replay
from zerowatch._format import layout
from zerowatch._known.symptoms.cuda_error import HARDWARE_ERROR

_CHECK_INDEXES = (
    "check token ids against the embedding's size, positions against the longest, and labels against the classes"
)


def _avoid_the_gpu_of(host: str) -> str:
    return (
        f"look for Xid errors with dmesg and nvidia-smi -q -d ECC on {host}; run without that GPU or node, and "
        "resume from the last checkpoint"
    )


def _check_that_call(advice: str) -> str:
    return f"check what that call was given: {advice}"


def _find_the_call(advice: str) -> str:
    return f"run again with CUDA_LAUNCH_BLOCKING=1, to find the call that started the kernel; {advice}"


def _is_blocking(failure: Failure) -> bool:
    return failure.process.header.environment.get("CUDA_LAUNCH_BLOCKING") == "1"


def _latest_pass(failure: Failure) -> list[Site]:
    end = failure.origin.event
    site = 0
    for moment, code in replay(failure.process, lead_up(failure.process, end, steps_back=1)):
        if moment.position >= end:
            break
        if code & layout.KIND_MASK == layout.PASS:
            site = layout.split_code(code)[1]
    return [Site.of("the latest pass", failure.names.site(site))] if site else []


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.symptom != "cuda-error":
        return None
    ranks = rank_list(failure.ranks)
    late = "CUDA reports such an error at some later call, so the line and module in the traceback are innocent."
    if re.search(HARDWARE_ERROR, failure.message):
        return failure.finding(
            f"the GPU of {ranks} reported a hardware error",
            confidence="likely",
            modules=[],
            sites=[],
            evidence=[late],
            fix=_avoid_the_gpu_of(failure.process.host),
            wont_help=["changing the code in the traceback"],
        )
    is_assertion = "device-side assert" in failure.message
    summary = f"a GPU kernel of {ranks} {'tripped an assertion' if is_assertion else 'failed'}"
    advice = _CHECK_INDEXES if is_assertion else "if it moves from run to run and stays on one GPU, suspect that GPU"
    if _is_blocking(failure):
        evidence = ["The job ran with CUDA_LAUNCH_BLOCKING=1, so this is the call that started the kernel."]
        return failure.finding(summary, evidence=evidence, fix=_check_that_call(advice))
    evidence = [late, f"The kernel was queued at step {failure.origin.step}, or shortly before."]
    if is_assertion:
        evidence.append("The kernel itself printed which assertion it was, above the traceback.")
    return failure.finding(
        summary,
        modules=[],
        sites=_latest_pass(failure),
        evidence=evidence,
        fix=_find_the_call(advice),
        wont_help=["changing the code in the traceback"],
    )


CAUSE = Cause(
    "device-error", __doc__, symptoms=("cuda-error",), explain=explain, evidence="own", is_fixed_in_code=False
)
