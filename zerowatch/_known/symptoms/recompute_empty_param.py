"""Activation checkpointing recomputed with a weight that had been released."""

from zerowatch._known.causes import released_during_recompute
from zerowatch._known.symptom import KnownCause, Signature, Symptom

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
            released_during_recompute.USE_REENTRANT,
            released_during_recompute.CAUSE,
            hint="recomputed metadata",
        ),
    ),
    wont_help=("use_reentrant=False, which is the trigger", "use_cache=False"),
)
