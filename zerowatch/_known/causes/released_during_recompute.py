"""Activation checkpointing recomputed with a weight that had already been released.

Non-reentrant checkpointing keeps the tensors that a recomputed forward saves. For a frozen weight that is the weight
itself, and ZeRO-3's hook after the module frees it. torch then finds shape `[0]` where the first pass saw the whole
weight. LoRA, or any frozen layer, under `use_reentrant=False` sets this up.

**Fix.** `use_reentrant=True`. From 0.19.3, DeepSpeed handles checkpoints inside the model's forward, but not those
outside it, such as a checkpointed loss.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law
from zerowatch._known.releases import Release, VersionedFix, Versions, either

FIXED_IN = Release("deepspeed", "0.19.3")  # for checkpoints inside the model's forward only
USE_REENTRANT = VersionedFix(
    "pass use_reentrant=True in the checkpointing arguments; for a checkpoint inside the model's forward, "
    f"DeepSpeed {FIXED_IN.version} or later does too",
    FIXED_IN,
    once_reached="pass use_reentrant=True in the checkpointing arguments",
)
_KWARGS = 'gradient_checkpointing_kwargs: {"use_reentrant": true}'


def fix(versions: Versions, is_inside_model: bool) -> str:
    reentrant = "use reentrant checkpointing: use_reentrant=True, also in gradient_checkpointing_kwargs"
    return either(reentrant, FIXED_IN.upgrade(versions) if is_inside_model else None)


def fix_in_configuration(versions: Versions, setting: str) -> str:
    return either(f"set {setting} to true", FIXED_IN.upgrade(versions))


def is_reentrant_under_trl(given: bool | None, is_sft: bool | None, versions: Versions) -> bool | None:
    """The value in effect with PEFT and ZeRO-3. None if that hangs on which trainer it is, which is not known."""
    if given or Release("trl", "1.9").is_reached_by(versions):
        return True
    if Release("trl", "0.28").is_reached_by(versions):
        return is_sft
    defaults_to_false = (Release("trl", "0.27"), Release("transformers", "5"))
    return given is None and not any(release.is_reached_by(versions) for release in defaults_to_false)


CAUSE = Cause(
    "released-during-recompute",
    __doc__,
    symptoms=("recompute-empty-param",),
    law=Law.WHOLE_WEIGHTS,
    settings={"llamafactory": "use_reentrant_gc: true", "swift": _KWARGS, "trl": _KWARGS},
)
