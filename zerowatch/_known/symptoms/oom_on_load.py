"""The device ran out of memory while a model was loaded."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_QUANTIZED = "bitsandbytes|quantizer"

SYMPTOM = Symptom(
    code="oom-on-load",
    headline="torch.OutOfMemoryError: CUDA out of memory, under from_pretrained",
    summary="the device ran out of memory while the model was being loaded",
    meaning="No batch had run yet, so the weights alone did not fit, or something else was using the device.",
    signatures=tuple(
        Signature(rf"{device} out of memory\.", near="in from_pretrained", unless="fsdp/|vllm/")
        for device in ("CUDA", "HIP", "XPU", "NPU")
    ),
    known_causes=(
        KnownCause(
            "a quantized model skips zero.Init, and loads whole on each GPU",
            "load it without quantization, so that ZeRO-3 partitions it; or use GPUs that hold the quantized model",
            hint=_QUANTIZED,
            only_if=_QUANTIZED,
        ),
        KnownCause(
            "the model was loaded whole, because the ZeRO-3 configuration did not exist yet",
            "build the training arguments before from_pretrained, and pass no device_map",
            "loaded-whole",
            against=rf"zero/partition_parameters\.py|zero3|{_QUANTIZED}",
        ),
        KnownCause(
            "even a rank's share does not fit, or other processes hold the device",
            "look at nvidia-smi; then use more ranks, or offload_param",
        ),
    ),
    wont_help=("a smaller batch",),
)
