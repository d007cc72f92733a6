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

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.replay import lead_up, replay
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import rank_list
from zerowatch._recording import format as fmt
from zerowatch._symptoms.devices import HARDWARE_ERROR

_INDEXES = "check token ids against the embedding's size, positions against the longest, and labels against the classes"


def _is_blocking(failure: Failure) -> bool:
    return bool(failure.process.header.get("environment", {}).get("CUDA_LAUNCH_BLOCKING") == "1")


def _latest_pass(failure: Failure) -> list[Site]:
    end, site = failure.origin["event"], 0
    for moment, code in replay(failure.process, lead_up(failure.process, end, steps_back=1)):
        if moment.position >= end:
            break
        if code & fmt.KIND_MASK == fmt.PASS:
            site = fmt.split_code(code)[1]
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
            fix=f"look for Xid errors with dmesg and nvidia-smi -q -d ECC on {failure.process.host}; run without that "
            "GPU or node, and resume from the last checkpoint",
            wont_help=["changing the code in the traceback"],
        )
    is_assertion = "device-side assert" in failure.message
    summary = f"a GPU kernel of {ranks} {'tripped an assertion' if is_assertion else 'failed'}"
    advice = _INDEXES if is_assertion else "if it moves from run to run and stays on one GPU, suspect that GPU"
    if _is_blocking(failure):
        evidence = ["The job ran with CUDA_LAUNCH_BLOCKING=1, so this is the call that started the kernel."]
        return failure.finding(summary, evidence=evidence, fix=f"check what that call was given: {advice}")
    evidence = [late, f"The kernel was queued at step {failure.origin['step']}, or shortly before."]
    if is_assertion:
        evidence.append("The kernel itself printed which assertion it was, above the traceback.")
    return failure.finding(
        summary,
        modules=[],
        sites=_latest_pass(failure),
        evidence=evidence,
        fix=f"run again with CUDA_LAUNCH_BLOCKING=1, to find the call that started the kernel; {advice}",
        wont_help=["changing the code in the traceback"],
    )


RULE = Rule("device-error", __doc__, ("cuda-error",), explain, precedence=1, evidence="own")
