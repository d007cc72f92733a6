"""Finds the cause `device-error` in a recording."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.replay.moment import lead_up, replay
from zerowatch._diagnose.rules import Rule
from zerowatch._format import layout
from zerowatch._known.causes import device_error as known
from zerowatch._known.symptoms.cuda_error import HARDWARE_ERROR


def _is_blocking(failure: Failure) -> bool:
    return failure.process.header.environment.get("CUDA_LAUNCH_BLOCKING") == "1"


def _latest_pass(failure: Failure) -> list[Site]:
    end, site = failure.origin.event, 0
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
            fix=known.avoid_the_gpu_of(failure.process.host),
            wont_help=["changing the code in the traceback"],
        )
    is_assertion = "device-side assert" in failure.message
    summary = f"a GPU kernel of {ranks} {'tripped an assertion' if is_assertion else 'failed'}"
    advice = known.CHECK_INDEXES if is_assertion else known.SUSPECT_THE_GPU
    if _is_blocking(failure):
        evidence = ["The job ran with CUDA_LAUNCH_BLOCKING=1, so this is the call that started the kernel."]
        return failure.finding(summary, evidence=evidence, fix=known.check_that_call(advice))
    evidence = [late, f"The kernel was queued at step {failure.origin.step}, or shortly before."]
    if is_assertion:
        evidence.append("The kernel itself printed which assertion it was, above the traceback.")
    return failure.finding(
        summary,
        modules=[],
        sites=_latest_pass(failure),
        evidence=evidence,
        fix=known.find_the_call(advice),
        wont_help=["changing the code in the traceback"],
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=1, evidence="own")
