"""An operation was given the empty placeholder of a partitioned weight."""

from zerowatch._known.causes import model_without_engine, weight_used_ungathered
from zerowatch._known.symptom import IN_FSDP, KnownCause, Signature, Symptom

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
            model_without_engine.ENGINE_OR_LOAD_EARLIER,
            model_without_engine.CAUSE,
            hint="reward|ref_model|teacher|text_encoder",
        ),
        KnownCause(
            "a weight was read outside its own module's forward",
            weight_used_ungathered.GATHER,
            weight_used_ungathered.CAUSE,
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
