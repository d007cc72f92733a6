"""ZeRO-3 met weights of different dtypes."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

# Earlier releases cast the adapters when the engine is built, so there it takes an adapter that is added later.
LORA_REGRESSION = Releases(since=(Release("deepspeed", "0.19.2"),), fixed_in=(Release("deepspeed", "0.19.3"),))
TRL_CASTS_THEM = Release("trl", "1.7.0")
CAST_THE_ADAPTERS = "cast the adapters to the base's dtype"

SYMPTOM = Symptom(
    code="dtype-mismatch",
    headline="RuntimeError: output tensor must have the same type as input tensor",
    summary="ZeRO-3 met weights of different dtypes",
    meaning="Weights that are gathered or multiplied together do not share a dtype.",
    signatures=(
        Signature("output tensor must have the same type as input tensor", unless="fsdp/|_gpu_gather"),
        Signature("mat1 and mat2 (to|must) have the same dtype", near=r"zero/linear\.py"),
        Signature(r"assert len\(set\(t\.dtype for t in tensors\)\) == 1", printed=True),
    ),
    known_causes=(
        KnownCause(
            "float32 LoRA adapters sit beside a bf16 base",
            CAST_THE_ADAPTERS,
            hint="peft|lora",
            needs="peft",
            releases=Releases(fixed_in=(*LORA_REGRESSION.fixed_in, TRL_CASTS_THEM)),
        ),
        KnownCause(
            "an input, or a tensor that the forward makes, is float32 while the weights are 16-bit",
            "cast that tensor to the dtype of the weights",
            "operand-dtypes",
            hint=r"zero/linear\.py",
        ),
        KnownCause(
            "ZeRO++ quantized weights are used with bf16", "turn zero_quantized_weights off", needs="quantized-weights"
        ),
    ),
    wont_help=("swapping bf16 for fp16",),
)
