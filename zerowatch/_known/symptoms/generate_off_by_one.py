"""Two lengths differed by one during generation."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="generate-off-by-one",
    headline="RuntimeError: The size of tensor a (1034) must match the size of tensor b (1035) at non-singleton "
    "dimension 2",
    summary="two lengths differed by one during generation",
    meaning="Under ZeRO-3 a rank that has finished generating keeps running passes, which lengthen its mask but "
    "not its ids.",
    signatures=(
        Signature(
            r"The size of tensor a \((\d{1,9})\) must match the size of tensor b \((\d{1,9})\) at "
            r"non-singleton dimension 2",
            near=r"rotary_pos_emb|rotate_half|generation/utils",
            test=lambda match: int(match[2]) - int(match[1]) == 1,
            elsewhere="rotary_pos_emb|incompatible with gradient checkpointing",
        ),
        Signature(
            r"The shape of the mask \[(\d{1,9})\] at index 0 does not match the shape of the indexed tensor "
            r"\[(\d{1,9})\]",
            near="get_rope_index|generation/utils",
            test=lambda match: int(match[1]) - int(match[2]) == 1,
            elsewhere="get_rope_index|[Qq]wen2",
        ),
    ),
    known_causes=(
        KnownCause(
            "generation ran with no KV cache, usually because gradient checkpointing turned it off",
            "call model.eval() and pass use_cache=True around generate; TRL turns checkpointing off there from 0.22.0",
            "synced-generation-without-cache",
            hint="rotary_pos_emb|get_rope_index|generation/utils",
        ),
    ),
    wont_help=("use_cache=True alone, while checkpointing is on in train mode", "a longer maximum length"),
)
