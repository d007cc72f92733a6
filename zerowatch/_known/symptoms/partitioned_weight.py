"""An operation was given the empty placeholder of a partitioned weight."""

from zerowatch._known.symptom import IN_FSDP, KnownCause, Signature, Symptom

# Too loose to tell from a log. It confirms what a recording suggests.
ABOUT_EMPTINESS = r"(?<!index )\b0\b|[12]-?D\b|dimension|empty|be a matrix|not enough values|tuple index"

SYMPTOM = Symptom(
    code="partitioned-weight",
    headline="RuntimeError: 'weight' must be 2-D",
    summary="an operation was given the empty placeholder of a partitioned weight",
    meaning="ZeRO-3 keeps a weight empty except while an engine's hooks run its module. Something used it at "
    "another time.",
    signatures=(
        Signature("'weight' must be 2-D", unless=IN_FSDP),
        Signature("weight should have at least three dimensions", unless=IN_FSDP),
        Signature(r"size mismatch, got .{0,60}vec \(0\)", unless=IN_FSDP),
        Signature(r"size mismatch, got \d+, \d+x\d+, 0", unless=IN_FSDP),
        Signature(r"normalized_shape, but got weight of shape \[0\]", unless=IN_FSDP),
        Signature(r"and max_position_embeddings: 0(?!\d)", unless=IN_FSDP),
        Signature("mat2 must be a matrix, got 1-D tensor", near="deepspeed|liger", unless=IN_FSDP),
    ),
    known_causes=(
        KnownCause(
            "a second model (reference, reward, teacher, text encoder) was partitioned as it was loaded, and never "
            "given an engine",
            "give it an engine, or load it before the ZeRO-3 configuration exists",
            "model-without-engine",
            hint="reward|ref_model|teacher|text_encoder",
        ),
        KnownCause(
            "a weight was read outside its own module's forward",
            "wrap that use in deepspeed.zero.GatheredParameters",
            "weight-used-ungathered",
            hint="liger",
        ),
        KnownCause(
            "the script was started with plain python",
            "use a distributed launcher, even for one GPU",
            needs="no-launcher",
        ),
    ),
    wont_help=("switching to FSDP, which empties weights too", "ZeRO stage 2, unless the model fits without sharding"),
)
