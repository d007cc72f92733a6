"""ZeRO-3 met weights of different dtypes."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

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
            "float32 LoRA adapters sit beside a bf16 base, which DeepSpeed 0.19.2 mishandles",
            "cast the adapters to the base's dtype, or use another DeepSpeed release",
            hint="peft|lora",
        ),
        KnownCause(
            "the model casts to float32 by hand, as some MoE gates do", "remove the cast", hint=r"zero/linear\.py"
        ),
        KnownCause("ZeRO++ quantized weights are used with bf16", "turn zero_quantized_weights off"),
    ),
    wont_help=("swapping bf16 for fp16",),
)
