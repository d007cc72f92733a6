"""A GPU kernel failed, or the GPU itself did."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

HARDWARE_ERROR = "uncorrectable ECC error|uncorrectable NVLink error|ECC error was detected"
_KERNEL_ERROR = (
    "device-side assert triggered|an illegal memory access was encountered|an illegal instruction was encountered"
    "|misaligned address|unspecified launch failure|the launch timed out|CUBLAS_STATUS_EXECUTION_FAILED"
)

SYMPTOM = Symptom(
    code="cuda-error",
    headline="CUDA error: device-side assert triggered",
    summary="a GPU kernel failed, or the GPU itself did",
    meaning="CUDA reports this at some later call, so the line and module in the traceback are innocent.",
    signatures=(
        Signature(f"CUDA error: ({_KERNEL_ERROR}|{HARDWARE_ERROR})"),
        Signature(f"HIP error: ({_KERNEL_ERROR}|{HARDWARE_ERROR})"),
        Signature(rf"Triton Error \[CUDA\]: ({_KERNEL_ERROR})"),
        Signature(f"Cuda failure [^']{{0,6}}'({_KERNEL_ERROR}|{HARDWARE_ERROR})"),
    ),
    known_causes=(
        KnownCause(
            "a kernel was given bad input, most often a token id, position or label past the end of its table",
            "run again with CUDA_LAUNCH_BLOCKING=1, which makes the traceback right",
            "device-error",
            hint="device-side assert triggered",
            against=HARDWARE_ERROR,
        ),
        KnownCause(
            "FusedAdam was given a tensor of 2^31 elements or more",
            "lower sub_group_size, or use torch's own Adam",
            hint="fused_adam|multi_tensor",
            only_if="illegal memory access",
            releases=Releases(fixed_in=(Release("deepspeed", "0.18.1"),)),
        ),
        KnownCause(
            "the GPU is faulty",
            "look for Xid errors with dmesg, and run without that GPU or node",
            "device-error",
            hint=HARDWARE_ERROR,
            against="device-side assert triggered",
        ),
    ),
    wont_help=("changing the code in the traceback",),
)
