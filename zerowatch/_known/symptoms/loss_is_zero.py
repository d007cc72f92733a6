"""The loss is exactly zero from some step on."""

from zerowatch._known.symptom import KnownCause, Symptom

SYMPTOM = Symptom(
    code="loss-is-zero",
    headline="{'loss': 0.0, 'learning_rate': 4.4e-07}",
    summary="the loss is exactly zero, step after step",
    meaning="Nothing counts toward it, or it is NaN, which Trainer logs as 0.",
    signatures=(),  # it is read from the curve
    known_causes=(
        KnownCause(
            "every label is masked: the chat template does not match, or truncation cuts the answers off",
            "print one batch's labels; then correct the template, or raise the length limit",
            "labels-masked",
            against="clue:had-a-loss",
        ),
        KnownCause(
            "the loss is NaN, and that has reached the weights",
            "set logging_nan_inf_filter=False to see it, and resume from before that step",
            "not-finite",
            hint="clue:had-a-loss",
        ),
    ),
)
