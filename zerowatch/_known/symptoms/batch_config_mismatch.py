"""DeepSpeed's configuration disagrees with itself or with the trainer."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="batch-config-mismatch",
    headline="AssertionError: Check batch related parameters. train_batch_size is not equal to "
    "micro_batch_per_gpu * ...",
    summary="DeepSpeed's configuration disagrees with itself or with the trainer",
    meaning="The total batch must equal the micro-batch times the accumulation times the "
    "ranks, and fixed values in the "
    "JSON must equal the trainer's arguments.",
    signatures=(
        Signature("train_batch_size is not equal to micro_batch_per_gpu"),
        Signature("DeepSpeed config values that mismatch"),
    ),
    known_causes=(
        KnownCause(
            "the total batch does not divide over this number of ranks",
            'set the batch sizes to "auto", or make them divide',
            hint=r"!= \d+ \* \d+ \* ([2-9]|1\d)",
            against="values that mismatch",
        ),
        KnownCause(
            "DeepSpeed saw one rank, although several were meant",
            "check the launcher and its number of processes",
            hint="clue:world-of-one",
            against="values that mismatch",
        ),
        KnownCause(
            "the JSON fixes a value that the trainer's arguments set otherwise",
            'set that value to "auto" in the JSON',
            hint="values that mismatch",
            against="is not equal to",
        ),
    ),
    wont_help=("changing the numbers to fit, when the number of ranks is what is wrong", "rebuilding the environment"),
)
