"""Errors that a GPU reports long after the call that caused them."""

from zerowatch._symptoms.symptom import Lead, Sign, Symptom

HARDWARE_ERROR = "uncorrectable ECC error|uncorrectable NVLink error|ECC error was detected"
_KERNEL_ERROR = (
    "device-side assert triggered|an illegal memory access was encountered|an illegal instruction was encountered"
    "|misaligned address|unspecified launch failure|the launch timed out|CUBLAS_STATUS_EXECUTION_FAILED"
)

SYMPTOMS = (
    Symptom(
        "cuda-error",
        "CUDA error: device-side assert triggered",
        "a GPU kernel failed, or the GPU itself did",
        "CUDA reports this at some later call, so the line and module in the traceback are innocent.",
        (
            Sign(f"CUDA error: ({_KERNEL_ERROR}|{HARDWARE_ERROR})"),
            Sign(f"HIP error: ({_KERNEL_ERROR}|{HARDWARE_ERROR})"),
            Sign(rf"Triton Error \[CUDA\]: ({_KERNEL_ERROR})"),
            Sign(f"Cuda failure [^']{{0,6}}'({_KERNEL_ERROR}|{HARDWARE_ERROR})"),
        ),
        (
            Lead(
                "a kernel was given bad input, most often a token id, position or label past the end of its table",
                "run again with CUDA_LAUNCH_BLOCKING=1, which makes the traceback right",
                "device-error",
                hint="device-side assert",
                against=HARDWARE_ERROR,
            ),
            Lead(
                "the GPU is faulty",
                "look for Xid errors with dmesg, and run without that GPU or node",
                "device-error",
                hint=HARDWARE_ERROR,
                against="device-side assert",
            ),
        ),
        ("changing the code in the traceback",),
    ),
)
