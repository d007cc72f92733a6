"""Activation checkpointing recomputed with a weight that had been released."""

from zerowatch._known.releases import Release, VersionedFix
from zerowatch._known.symptom import KnownCause, Signature, Symptom

FIXED_IN = Release("deepspeed", "0.19.3")  # for checkpoints inside the model's forward only

SYMPTOM = Symptom(
    code="recompute-empty-param",
    headline="CheckpointError: Recomputed values for the following tensors have different metadata",
    summary="activation checkpointing recomputed with a weight that had been released",
    meaning="The recomputed tensor has shape [0]: ZeRO-3 freed a weight that torch still referred to. With any other "
    "recomputed shape, it is another bug.",
    signatures=(Signature(r"recomputed metadata: \{'shape': torch\.Size\(\[0\]\)"),),
    known_causes=(
        KnownCause(
            "non-reentrant checkpointing met frozen weights, as with LoRA",
            VersionedFix(
                "pass use_reentrant=True in the checkpointing arguments; for a checkpoint inside the model's forward, "
                f"DeepSpeed {FIXED_IN.version} or later does too",
                FIXED_IN,
                once_reached="pass use_reentrant=True in the checkpointing arguments",
            ),
            "released-during-recompute",
            hint="recomputed metadata",
        ),
    ),
    wont_help=("use_reentrant=False, which is the trigger", "use_cache=False"),
)
