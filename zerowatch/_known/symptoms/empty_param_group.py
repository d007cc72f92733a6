"""The scheduler and the optimizer disagree about the number of parameter groups."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

UNDER_A_TRAINER = Releases(since=(Release("torch", "2.10.0"),), fixed_in=(Release("transformers", "5.0.0"),))
FIX_IN_CONFIGURATION = "define the optimizer in the DeepSpeed configuration; or use torch 2.9"

SYMPTOM = Symptom(
    code="empty-param-group",
    headline="ValueError: zip() argument 2 is longer than argument 1, in lr_scheduler.py",
    summary="one of the optimizer's parameter groups is empty",
    meaning="DeepSpeed drops a parameter group that is empty, and torch from 2.10 checks the lengths.",
    signatures=(
        Signature(
            r"zip\(\) argument 2 is (longer|shorter) than argument 1",
            near="lr_schedule|_update_lr|param_groups",
        ),
        Signature(
            "IndexError: list index out of range",
            near=r"stage3\.py.{0,40}_optimizer_step|optimizer\.param_groups\[param_group_id",
        ),
        Signature(
            r"max\(\) (arg is an empty sequence|iterable argument is empty)",
            near=r"zero/stage3\.py",
            at_an_end=True,
        ),
    ),
    known_causes=(
        KnownCause(
            "the optimizer was given an empty group, or only frozen weights",
            "drop the empty group, and check that some weight has requires_grad",
            "optimizer-mismatch",
            hint=r"max\(\)",
            only_if=r"max\(\)",
        ),
        KnownCause(
            "with LoRA, the trainer's group of weights without decay is empty",
            "define the optimizer in the DeepSpeed configuration, or pass one with no empty group",
            "optimizer-mismatch",
            hint="lr_scheduler|_update_lr",
            against=r"max\(\)",
        ),
    ),
)
