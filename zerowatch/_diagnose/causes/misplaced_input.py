"""An input was on another device than the module.

The model's own tensors agree with each other, and something handed it a tensor from elsewhere. The usual sources
are a bare `.cuda()` or `device="cuda"`, which mean the *current* device, and a batch that was never moved. vLLM 0.6
does this to its own warm-up ids when TRL places it on a spare GPU; 0.7.0 does not.

**Fix.** Create or move the tensor with the module's device, such as `ids.to(module.weight.device)`.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.operands_agree import MixedDevices
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.placement import add_first_disagreement
from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptoms.cross_device import VLLM_FIXED_IN

VLLM_BECOMES_A_SERVER = Release("trl", "0.16.0")
VLLM_IN_TRAINER = Releases(fixed_in=(VLLM_FIXED_IN, VLLM_BECOMES_A_SERVER))


def refine(case: Case, failure: Failure, breach: MixedDevices) -> Finding | None:
    placement = breach.placement
    if not (inputs := placement.stray_inputs()):
        return None
    if placement.stray_state() and not placement.came_from_outside():
        return None  # the input was computed from that state
    (entry, tensor) = inputs[0]
    home = placement.home
    receiver = entry.module or "the model"
    evidence = [
        f"{entry.function} of {receiver} held `{tensor.name}` (shape {tensor.shape}) on {tensor.device}.",
        f"The model has {counted(placement.devices[home].count, 'tensor')} on {home}"
        + ("." if len(placement.devices) > 1 else ", and none elsewhere."),
    ]
    if "cuda" in home and "cuda" in tensor.device:
        evidence.append('A bare .cuda() or device="cuda" means the current device, which need not be the model\'s.')
    fix = f"create `{tensor.name}` on {home}, or move it there with .to(), before it reaches {receiver}"
    is_model_suspect = home == "cpu" and tensor.device != "meta"
    if is_model_suspect:
        fix = f"move the model to {tensor.device}, if it is meant to run there; or {fix}"
    if any(frame.library.startswith("vllm") for frame in failure.frames):
        fix = VLLM_FIXED_IN.upgrade(case.versions) or f"run vLLM in a process whose current device is {home}"
    finding = failure.finding(
        f"an input on {tensor.device} reached a module on {home}",
        confidence="likely" if placement.stray_state() else "established",
        evidence=evidence,
        fix=fix,
        wont_help=[] if is_model_suspect else ["ZeRO or offload settings: the weights are where they should be"],
    )
    return add_first_disagreement(failure, finding, "devices")


CAUSE = Cause(
    "misplaced-input", __doc__, symptoms=("cross-device",), law=Law.OPERANDS_AGREE, refines={MixedDevices: refine}
)
