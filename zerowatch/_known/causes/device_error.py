"""A GPU kernel failed, or the GPU itself did.

CUDA runs kernels after the calls that queue them have returned. A tripped assertion, an illegal access or an ECC error
is therefore reported by some later call, and the traceback's line and module are innocent. zerowatch names the rank
and the step, and a module only if the job ran with `CUDA_LAUNCH_BLOCKING=1`.

**Fix.** For an assertion or an illegal access, run again with `CUDA_LAUNCH_BLOCKING=1`, which makes the traceback
right. The usual cause is an index past the end of a table: a token id, a position or a label. For an ECC or NVLink
error, take that GPU out of service.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

RUN_BLOCKING = "run again with CUDA_LAUNCH_BLOCKING=1, which makes the traceback right"
AVOID_THE_GPU = "look for Xid errors with dmesg, and run without that GPU or node"
CHECK_INDEXES = (
    "check token ids against the embedding's size, positions against the longest, and labels against the classes"
)
SUSPECT_THE_GPU = "if it moves from run to run and stays on one GPU, suspect that GPU"


def avoid_the_gpu_of(host: str) -> str:
    return (
        f"look for Xid errors with dmesg and nvidia-smi -q -d ECC on {host}; run without that GPU or node, and "
        "resume from the last checkpoint"
    )


def check_that_call(advice: str) -> str:
    return f"check what that call was given: {advice}"


def find_the_call(advice: str) -> str:
    return f"run again with CUDA_LAUNCH_BLOCKING=1, to find the call that started the kernel; {advice}"


CAUSE = Cause("device-error", __doc__, symptoms=("cuda-error",))
