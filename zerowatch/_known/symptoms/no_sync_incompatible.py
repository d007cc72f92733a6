"""Gradient accumulation entered no_sync, which DeepSpeed refuses."""

from zerowatch._known.releases import Release, Releases, VersionedFix
from zerowatch._known.symptom import KnownCause, Signature, Symptom

_TRANSFORMERS_FIX = Release("transformers", "4.47.1")
_ACCELERATE_FIX = Release("accelerate", "1.9.0")
UNDER_A_TRAINER = Releases(since=(Release("deepspeed", "0.16.0"),), fixed_in=(_TRANSFORMERS_FIX, _ACCELERATE_FIX))
LAST_THAT_ALLOWS_IT = "0.15.4"
_UPGRADE = VersionedFix(
    f"upgrade accelerate to {_ACCELERATE_FIX.version} or later (under a Trainer, transformers "
    f"{_TRANSFORMERS_FIX.version} does too), or use DeepSpeed {LAST_THAT_ALLOWS_IT}",
    _ACCELERATE_FIX,
    once_reached=f"use DeepSpeed {LAST_THAT_ALLOWS_IT}",
)

SYMPTOM = Symptom(
    code="no-sync-incompatible",
    headline="AssertionError: no_sync context manager is incompatible with gradient partitioning logic of ZeRO stage 3",
    summary="gradient accumulation entered no_sync, which DeepSpeed refuses",
    meaning="From 0.16.0 DeepSpeed asserts in no_sync under stages 2 and 3, and older Trainers and accelerate "
    "enter it.",
    signatures=(Signature("no_sync context manager is incompatible with gradient partitioning"),),
    known_causes=(
        KnownCause(
            "DeepSpeed 0.16.0 or later is paired with an older transformers or accelerate",
            _UPGRADE,
            hint="accelerate/|transformers/",
            needs="called-by-accelerate",
        ),
        KnownCause(
            "the script enters no_sync itself, as it would under DDP",
            "remove no_sync, and set gradient_accumulation_steps: the engine accumulates by itself",
            against="accelerate/|transformers/",
        ),
    ),
    wont_help=("ZeRO stage 2, which asserts too", "an accumulation of 1, which changes the batch size"),
)
