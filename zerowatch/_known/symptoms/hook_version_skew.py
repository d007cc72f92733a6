"""A library reached into DeepSpeed's hooks, and expected another version."""

from zerowatch._known.releases import Release, Releases, VersionedFix
from zerowatch._known.symptom import KnownCause, Signature, Symptom
from zerowatch._known.warnings.renumbered_while_recording import TRL_KNOWS_THE_NEW_NAME

RENAMED_METHOD = Releases(since=(Release("deepspeed", "0.16.4"),), fixed_in=(TRL_KNOWS_THE_NEW_NAME,))
LAST_WITH_THE_OLD_NAME = "use deepspeed 0.16.3"
_COUNTS_GRADIENTS = Release("deepspeed", "0.18.3")
NEEDS_NEWER_TORCH = Releases(since=(_COUNTS_GRADIENTS,), fixed_in=(Release("torch", "2.3"),))
COUNTS_WRONGLY = Releases(
    since=(_COUNTS_GRADIENTS, Release("torch", "2.3")),
    fixed_in=(Release("deepspeed", "0.18.7"), Release("torch", "2.5")),
)
_TORCH_IS_OLD = "requires internal PyTorch APIs"
_OLDER = "use DeepSpeed 0.15.4"

SYMPTOM = Symptom(
    code="hook-version-skew",
    headline="AttributeError: 'DeepSpeedZeRoOffload' object has no attribute '_register_hooks_recursively'",
    summary="a library reached into DeepSpeed's hooks, and expected another version",
    meaning="The installed libraries disagree about DeepSpeed's private hook machinery.",
    signatures=(
        Signature("'DeepSpeedZeRoOffload' object has no attribute '_register_"),
        Signature("has no attribute 'ds_grads_remaining'"),
        Signature("count_used_parameters_in_backward requires internal PyTorch APIs"),
        Signature(
            "'NoneType' object has no attribute 'next_functions'",
            near="deepspeed/|count_used_parameters|_get_grad_fn_or_grad_acc",
            elsewhere="deepspeed",
        ),
    ),
    known_causes=(
        KnownCause(
            "DeepSpeed 0.16.4 renamed a method that TRL calls",
            VersionedFix(
                f"upgrade TRL to {TRL_KNOWS_THE_NEW_NAME.version} or later, or {_OLDER}",
                TRL_KNOWS_THE_NEW_NAME,
                once_reached=_OLDER,
            ),
            hint="_register_hooks_recursively",
            only_if="_register_",
        ),
        KnownCause(
            "a wrapper that delegates attributes, such as PEFT's modules_to_save, confused the hooks",
            fix=None,
            releases=Releases(fixed_in=(Release("deepspeed", "0.19.3"),)),
            hint="ds_grads_remaining",
            only_if="ds_grads_remaining",
        ),
        KnownCause(
            "DeepSpeed 0.18 on torch 2.3 or 2.4",
            None,
            releases=COUNTS_WRONGLY,
            hint="next_functions",
            only_if="next_functions",
        ),
        KnownCause(
            "DeepSpeed from 0.18.3 counts gradients with functions that torch has from 2.3",
            "use DeepSpeed 0.18.2",
            releases=NEEDS_NEWER_TORCH,
            hint=_TORCH_IS_OLD,
            only_if=_TORCH_IS_OLD,
        ),
    ),
    wont_help=("deleting the line that registers the hooks again, which leaves the model without them",),
)
