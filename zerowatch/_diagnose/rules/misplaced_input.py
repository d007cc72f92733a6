"""An input was on another device than the module.

The model's own tensors agree with each other, and something handed it a tensor from elsewhere. The usual sources
are a bare `.cuda()` or `device="cuda"`, which mean the *current* device, and a batch that was never moved. vLLM 0.6
does this to its own warm-up ids when TRL places it on a spare GPU; 0.7.0 does not.

**Fix.** Create or move the tensor with the module's device, such as `ids.to(module.weight.device)`.
"""

from __future__ import annotations

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.placement import find_placement
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import counted, upgrade


def explain(case: Case, failure: Failure) -> Finding | None:
    placement = find_placement(failure)
    if placement is None or not (inputs := placement.stray_inputs()):
        return None
    (entry, tensor), home = inputs[0], placement.home
    receiver = entry["module"] or "the model"
    evidence = [
        f"{entry['function']} of {receiver} held `{tensor['name']}` (shape {tensor['shape']}) on {tensor['device']}.",
        f"The model has {counted(placement.devices[home]['count'], 'tensor')} on {home}"
        + ("." if len(placement.devices) > 1 else ", and none elsewhere."),
    ]
    if "cuda" in home and "cuda" in tensor["device"]:
        evidence.append('A bare .cuda() or device="cuda" means the current device, which need not be the model\'s.')
    fix = f"create `{tensor['name']}` on {home}, or move it there with .to(), before it reaches {receiver}"
    is_model_suspect = home == "cpu" and tensor["device"] != "meta"
    if is_model_suspect:
        fix = f"move the model to {tensor['device']}, if it is meant to run there; or {fix}"
    if any(frame.get("library", "").startswith("vllm") for frame in failure.frames):
        fix = next(
            iter(upgrade(case.versions, "vllm", "0.7.0")), f"run vLLM in a process whose current device is {home}"
        )
    return failure.finding(
        f"an input on {tensor['device']} reached a module on {home}",
        confidence="likely" if placement.stray_state() else "established",
        evidence=evidence,
        fix=fix,
        wont_help=["ZeRO or offload settings: the weights are where they should be"] * (not is_model_suspect),
    )


RULE = Rule("misplaced-input", __doc__, ("cross-device",), explain)
