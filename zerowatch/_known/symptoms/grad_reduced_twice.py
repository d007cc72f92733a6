"""A weight got two gradients in one backward pass."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="grad-reduced-twice",
    headline="AssertionError: The parameter 323 has already been reduced. Gradient computed twice for this partition.",
    summary="a weight got two gradients in one backward pass",
    meaning="ZeRO stages 1 and 2 reduce each gradient as it arrives, and cannot take a second.",
    signatures=(
        Signature("Gradient computed twice for this partition"),
        Signature(r"The parameter [\w.]{1,200} has already been reduced"),
    ),
    known_causes=(
        KnownCause(
            "a module is used more than once in a step, under gradient checkpointing",
            "turn checkpointing off, or run both inputs through the module as one batch",
        ),
    ),
    wont_help=("moving from stage 2 to stage 1",),
)
