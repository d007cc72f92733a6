"""An input was on another device than the module.

The model's own tensors agree with each other, and something handed it a tensor from elsewhere. The usual sources
are a bare `.cuda()` or `device="cuda"`, which mean the *current* device, and a batch that was never moved. vLLM 0.6
does this to its own warm-up ids when TRL places it on a spare GPU; 0.7.0 does not.

**Fix.** Create or move the tensor with the module's device, such as `ids.to(module.weight.device)`.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law
from zerowatch._known.releases import Release, Releases, VersionedFix

VLLM_FIXED_IN = Release("vllm", "0.7.0")
VLLM_BECOMES_A_SERVER = Release("trl", "0.16.0")
VLLM_IN_TRAINER = Releases(fixed_in=(VLLM_FIXED_IN, VLLM_BECOMES_A_SERVER))
MOVE_INPUTS = VersionedFix(
    f"move inputs to the model's device; for vLLM in the trainer's process, use {VLLM_FIXED_IN.version} or later",
    VLLM_FIXED_IN,
    once_reached="move inputs to the model's device",
)


def move_the_input(name: str, home: str, receiver: str) -> str:
    return f"create `{name}` on {home}, or move it there with .to(), before it reaches {receiver}"


def move_the_model(device: str, other_fix: str) -> str:
    return f"move the model to {device}, if it is meant to run there; or {other_fix}"


def change_the_current_device(home: str) -> str:
    return f"run vLLM in a process whose current device is {home}"


CAUSE = Cause("misplaced-input", __doc__, symptoms=("cross-device",), law=Law.OPERANDS_AGREE)
