"""A weight initialiser ran on an empty placeholder."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="init-on-partitioned",
    headline="ValueError: Fan in and fan out can not be computed for tensor with fewer than 2 dimensions",
    summary="a weight initialiser ran on an empty placeholder",
    meaning="Under zero.Init each weight is partitioned as soon as its module is built, before the model "
    "initialises it.",
    signatures=(
        Signature("index 0 is out of bounds for dimension 0 with size 0", near="_init(ialize)?_weights|padding_idx"),
        Signature(
            "Fan in and fan out can not be computed",
            near=r"modeling_\w+\.py|deepspeed/|lecun_normal|variance_scaling",
            elsewhere="deepspeed|[Zz]e[Rr][Oo]-?3",
        ),
    ),
    known_causes=(
        KnownCause(
            "the model's _init_weights does not allow for ZeRO-3",
            "upgrade transformers; in your own model, gather around the initialiser with modifier_rank=0",
            "weight-used-ungathered",
            hint="_init(ialize)?_weights",
        ),
    ),
)
