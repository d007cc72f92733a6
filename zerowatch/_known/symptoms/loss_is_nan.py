"""The loss or the gradient norm is NaN from some step on."""

from zerowatch._known.symptom import KnownCause, Symptom

SYMPTOM = Symptom(
    code="loss-is-nan",
    headline="{'loss': 0.0, 'grad_norm': nan}",
    summary="the loss or the gradient is NaN, and stays so",
    meaning="Trainer logs a NaN loss as 0. DeepSpeed 0.16.6 to 0.19.5 log a NaN norm as a constant square root, such "
    "as 1.0 or 1.414.",
    signatures=(),  # it is read from the curve
    known_causes=(
        KnownCause(
            "one batch gave NaN, as one with no labels or a row that is all masked does, and it reached the weights",
            f"{'drop the examples that have no label left after truncation and masking, or raise the length limit'}; "
            f"then resume from before that step",
            "not-finite",
        ),
        KnownCause(
            "activations overflow in fp16, or the learning rate is too high",
            "use bf16, or lower the learning rate",
            "not-finite",
        ),
    ),
    wont_help=("waiting: weights that hold NaN never recover",),
)
