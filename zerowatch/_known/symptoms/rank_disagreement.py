"""The ranks disagree about what to run or send."""

from zerowatch._known.causes import collective_shape_mismatch, module_divergence, subset_of_ranks
from zerowatch._known.symptom import KnownCause, Signature, Symptom

_DIFFERENT_MODULES = (
    "ranks ran different modules: a text-only batch skipped the vision tower, or a router chose other experts"
)

SYMPTOM = Symptom(
    code="rank-disagreement",
    headline="RuntimeError: disagreement between rank0 and rank2",
    summary="the ranks disagree about what to run or send",
    meaning="DeepSpeed, torch or gloo compared what the ranks were doing, and found a "
    "difference. A list of huge integers "
    "is another collective's data, read as module ids.",
    signatures=(
        Signature(r"[Dd]isagreement between rank0 and rank\d"),
        Signature("[Dd]isagreement on list (contents|length)"),
        Signature("Detected mismatch between collectives on ranks"),
        Signature(r"op\.preamble\.length <= op\.nbytes", printed=True),
    ),
    known_causes=(
        KnownCause(
            _DIFFERENT_MODULES,
            module_divergence.DUMMY_INPUT_OR_LEAF_MODULES,
            module_divergence.CAUSE,
            hint="between rank0|on list",
        ),
        KnownCause(
            "one call was given tensors of different sizes",
            collective_shape_mismatch.PAD_FIRST,
            collective_shape_mismatch.CAUSE,
        ),
        KnownCause(
            "only some ranks evaluated, generated, gathered or saved",
            subset_of_ranks.CALL_EVERYWHERE,
            subset_of_ranks.CAUSE,
        ),
    ),
    wont_help=("another DeepSpeed version",),
)
