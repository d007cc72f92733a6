"""from_pretrained was told where to place a model that ZeRO-3 places itself."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="device-map-rejected",
    headline="ValueError: DeepSpeed Zero-3 is not compatible with `low_cpu_mem_usage=True` or with passing a "
    "`device_map`",
    summary="from_pretrained was told where to place a model that ZeRO-3 places itself",
    meaning="This is a deliberate guard in transformers.",
    signatures=(Signature("DeepSpeed Zero-3 is not compatible with"),),
    known_causes=(
        KnownCause(
            "the script or its framework passes device_map or low_cpu_mem_usage",
            "remove that argument",
            hint="device_map",
        ),
    ),
    wont_help=("turning on offload",),
)
