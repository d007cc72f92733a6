"""The ranks disagree about what to run or send."""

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
            "run a dummy input through a skipped tower; mark MoE blocks with set_z3_leaf_modules. A leaf must get, by "
            "position, an input that needs a gradient, or from DeepSpeed 0.18 it may not train",
            "module-divergence",
            hint="between rank0|on list",
        ),
        KnownCause(
            "one call was given tensors of different sizes",
            "pad them to one shape first",
            "collective-shape-mismatch",
        ),
        KnownCause(
            "only some ranks evaluated, generated, gathered or saved",
            "make the call on every rank",
            "subset-of-ranks",
        ),
    ),
    wont_help=("another DeepSpeed version",),
)
