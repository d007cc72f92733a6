"""fp16 gradients keep overflowing."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="loss-scale-overflow",
    headline="Exception: Current loss scale already at minimum - cannot decrease scale anymore",
    summary="fp16 gradients keep overflowing",
    meaning="DeepSpeed skips each step that overflows and halves the loss scale. A few such "
    "steps at the start are normal; "
    "a scale that keeps falling is not.",
    signatures=(
        Signature("Current loss scale already at minimum"),
        Signature(
            r"Skipping step\. Attempted loss scale: (\d{1,3})(\.0)?, reducing to",
            printed=True,
            test=lambda match: int(match[1]) <= 512,
        ),
    ),
    known_causes=(KnownCause("weights that were pretrained in bf16 are being trained in fp16", "use bf16"),),
    wont_help=("editing the JSON, if the script overrides it",),
)
