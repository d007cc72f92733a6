"""A weight had no data."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_QUANTIZED = "bitsandbytes|quantizer"
_WHILE_COPYING = "While copying the parameter"

SYMPTOM = Symptom(
    code="meta-tensor",
    headline="NotImplementedError: Cannot copy out of meta tensor; no data!",
    summary="a weight on the meta device, which has no data, met ZeRO-3",
    meaning="Two ways of saving memory at load time met: the meta device, and zero.Init.",
    signatures=(
        Signature(
            "Cannot copy out of meta tensor",
            near=f"deepspeed/|zero3|{_WHILE_COPYING}",
            unless="fsdp/",
        ),
    ),
    known_causes=(
        KnownCause(
            "from_pretrained read the checkpoint onto the meta device, as transformers' main branch did in April 2025",
            "use a later release of transformers",
            only_if=_WHILE_COPYING,
        ),
        KnownCause(
            "the model is built on the meta device inside zero.Init, as with quantization or low_cpu_mem_usage",
            "for QLoRA use stage 2; otherwise remove low_cpu_mem_usage, device_map and init_empty_weights",
            hint=_QUANTIZED,
            against=_WHILE_COPYING,
        ),
    ),
)
