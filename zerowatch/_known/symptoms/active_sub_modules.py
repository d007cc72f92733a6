"""A weight could not be freed, because a module still counts as using it."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom
from zerowatch._known.warnings import short_accumulation_window

RELEASES_LEFTOVERS = Release("deepspeed", "0.19.3")  # when backward ends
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
            "make the batches per epoch a multiple of gradient_accumulation_steps",
            "short-accumulation-window",
            hint="clue:epoch-boundary",
            against="clue:mid-epoch|_call_impl",
            releases=short_accumulation_window.RELEASES,
        ),
        KnownCause(
            "weights were gathered between a backward pass and its optimizer step",
            "gather only after the optimizer has stepped",
            "gather-before-release",
            hint="on_substep_end",
            releases=Releases(fixed_in=(RELEASES_LEFTOVERS,)),
            against="_call_impl",
        ),
        KnownCause(
            "the gather ran inside a forward pass or a hook that was using the weight",
            "drop that gather: the weight is already whole there",
            "gather-while-active",
            hint="_call_impl",
        ),
        KnownCause(
            "an earlier exception, caught and skipped, left a forward pass unfinished",
            "call engine.empty_partition_cache() after catching it",
            "forward-interrupted",
        ),
    ),
    wont_help=(
        "clearing ds_active_sub_modules, which only hides the fault",
        "making the dataset divide by the number of GPUs",
    ),
)
