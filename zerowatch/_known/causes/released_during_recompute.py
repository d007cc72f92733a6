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


def fix_in_configuration(versions: Versions) -> str:
    return either("set use_reentrant: true", FIXED_IN.upgrade(versions))


CAUSE = Cause(
    "released-during-recompute",
    __doc__,
    symptoms=("recompute-empty-param",),
    law=Law.WHOLE_WEIGHTS,
    settings={"llamafactory": "use_reentrant_gc: true", "swift": _KWARGS, "trl": _KWARGS},
)
