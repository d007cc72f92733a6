"""Finds the cause `misplaced-input` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.placement import find_placement
from zerowatch._known.causes import misplaced_input as known


def explain(case: Case, failure: Failure) -> Finding | None:
    placement = find_placement(failure)
    if placement is None or not (inputs := placement.stray_inputs()):
        return None
    (entry, tensor), home = inputs[0], placement.home
    receiver = entry.module or "the model"
    evidence = [
        f"{entry.function} of {receiver} held `{tensor.name}` (shape {tensor.shape}) on {tensor.device}.",
        f"The model has {counted(placement.devices[home].count, 'tensor')} on {home}"
        + ("." if len(placement.devices) > 1 else ", and none elsewhere."),
    ]
    if "cuda" in home and "cuda" in tensor.device:
        evidence.append('A bare .cuda() or device="cuda" means the current device, which need not be the model\'s.')
    fix = known.move_the_input(tensor.name, home, receiver)
    is_model_suspect = home == "cpu" and tensor.device != "meta"
    if is_model_suspect:
        fix = known.move_the_model(tensor.device, fix)
    if any(frame.library.startswith("vllm") for frame in failure.frames):
        fix = known.VLLM_FIXED_IN.upgrade(case.versions) or known.change_the_current_device(home)
    return failure.finding(
        f"an input on {tensor.device} reached a module on {home}",
        confidence="likely" if placement.stray_state() else "established",
        evidence=evidence,
        fix=fix,
        wont_help=[] if is_model_suspect else ["ZeRO or offload settings: the weights are where they should be"],
    )


RULE = Rule(known.CAUSE, explain=explain)
