"""One operation was given tensors on two devices."""

from zerowatch._known.releases import Release, Releases, VersionedFix
from zerowatch._known.symptom import KnownCause, Signature, Symptom

VLLM_FIXED_IN = Release("vllm", "0.7.0")
OFFLOAD_REGRESSION = Releases(since=(Release("deepspeed", "0.14.1"),), fixed_in=(Release("deepspeed", "0.14.3"),))

SYMPTOM = Symptom(
    code="cross-device",
    headline="RuntimeError: Expected all tensors to be on the same device, but found at least two devices",
    summary="one operation was given tensors on two devices",
    meaning="An input, or a part of the model, is not on this rank's device.",
    signatures=(
        Signature("Expected all tensors to be on the same device"),
        Signature(r"Tensor on device [\w:]+ is not on the expected device"),
        Signature("Unhandled FakeTensor Device Propagation"),
    ),
    known_causes=(
        KnownCause(
            "an input was made on the current device and not on the model's; vLLM 0.6 does so on a spare GPU",
            VersionedFix(
                f"move inputs to the model's device; for vLLM in the trainer's process, use {VLLM_FIXED_IN.version} "
                f"or later",
                VLLM_FIXED_IN,
                once_reached="move inputs to the model's device",
            ),
            "misplaced-input",
            hint=r"vllm/(model_executor|worker|engine|v1)"
            r"|cuda:[1-9]\d* and cuda:0! \(when checking argument for argument index",
            against="unscale_and_clip_grads",
        ),
        KnownCause(
            "a device_map spread the model over devices, or part of it was never moved or loaded",
            "give each rank's whole model one device, with no device_map, and prepare every model",
            "misplaced-state",
            hint="accelerate/hooks|device meta",
            against="unscale_and_clip_grads",
        ),
        KnownCause(
            "a regression in DeepSpeed 0.14.1 and 0.14.2 with ZeRO-3 offload",
            "use another DeepSpeed release",
            hint="unscale_and_clip_grads",
            against="_call_impl",
            releases=OFFLOAD_REGRESSION,
        ),
    ),
    wont_help=(
        "another optimizer, or another number of processes",
        "use_vllm=False, which can lead to generate-off-by-one",
    ),
)
