"""The script refused its arguments."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

_PATH_AS_DICT = "--deepspeed: invalid dict value"

SYMPTOM = Symptom(
    code="argument-rejected",
    headline="train.py: error: unrecognized arguments: --local_rank=0",
    summary="the script refused its arguments, before any training",
    meaning="Its argument parser does not know one of them, or cannot convert its value.",
    signatures=(
        Signature(": error: argument --", printed=True),
        Signature(": error: unrecognized arguments", printed=True),
        Signature(": error: the following arguments are required", printed=True),
        Signature(": error: ambiguous option", printed=True),
        Signature("are not used by the HfArgumentParser"),
    ),
    known_causes=(
        KnownCause(
            "transformers 4.53 takes the path after --deepspeed for a dict",
            "use another release of transformers, such as 4.52.4",
            hint=_PATH_AS_DICT,
            only_if=_PATH_AS_DICT,
            releases=Releases(since=(Release("transformers", "4.53.0"),)),
        ),
        KnownCause(
            "the launcher adds --local_rank, which the script does not declare",
            "add that argument to the parser, or start with torchrun or `deepspeed --no_local_rank`",
            hint="--local[_-]rank",
            only_if=r"(unrecognized arguments:|HfArgumentParser: \[')--local[_-]rank",
        ),
        KnownCause(
            "the argument is misspelt or missing, or belongs to another release of the library",
            "compare it with the script's --help",
            against=_PATH_AS_DICT,
        ),
    ),
)
