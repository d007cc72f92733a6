"""A weight could not be freed, because a module still counts as using it."""

from zerowatch._known.causes import (
    forward_interrupted,
    gather_before_release,
    gather_while_active,
    short_accumulation_window,
)
from zerowatch._known.symptom import KnownCause, Signature, Symptom

_OTHER_SUMMARIES = "inflight params|tracing error|fetch queue|in registry"  # errors that print the same dict

SYMPTOM = Symptom(
    code="active-sub-modules",
    headline="AssertionError: {'id': 0, 'status': 'AVAILABLE', ..., 'active_sub_modules': {372}}",
    summary="a weight could not be freed, because a module still counts as using it",
    meaning="GatheredParameters frees its weights on exit, and a module had not released one of them. From DeepSpeed "
    "0.18.5 the text is `Cannot free a ZeRO-3 parameter while it is still active in submodules`.",
    signatures=(
        Signature("Cannot free a ZeRO-3 parameter while it is still active"),
        Signature(r"AssertionError: \{'id':[^{}]{1,200}'status': 'AVAILABLE'[^{}]{0,400}'active_sub_modules': \{\d"),
        Signature("'status': 'AVAILABLE', 'numel'", near="in free_param", unless=_OTHER_SUMMARIES),
        Signature(r"assert not param\.ds_active_sub_modules", printed=True),
    ),
    known_causes=(
        KnownCause(
            "the epoch ended on a short accumulation window, and the weights were gathered before DeepSpeed "
            "took that step",
            short_accumulation_window.WHOLE_WINDOWS,
            short_accumulation_window.CAUSE,
            hint="clue:epoch-boundary",
            against="clue:mid-epoch|_call_impl",
        ),
        KnownCause(
            "weights were gathered between a backward pass and its optimizer step",
            gather_before_release.GATHER_AFTER_THE_STEP,
            gather_before_release.CAUSE,
            hint="on_substep_end",
            against="_call_impl",
        ),
        KnownCause(
            "the gather ran inside a forward pass or a hook that was using the weight",
            gather_while_active.DROP_THE_GATHER,
            gather_while_active.CAUSE,
            hint="_call_impl",
        ),
        KnownCause(
            "an earlier exception, caught and skipped, left a forward pass unfinished",
            forward_interrupted.EMPTY_THE_CACHE,
            forward_interrupted.CAUSE,
        ),
    ),
    wont_help=(
        "clearing ds_active_sub_modules, which only hides the fault",
        "making the dataset divide by the number of GPUs",
    ),
)
