"""One rank died of a signal.

`exitcode: -9` is SIGKILL, which leaves no traceback. It nearly always comes from the kernel's out-of-memory killer,
and is about *host* memory, not the GPU's: CPU offload, loading a checkpoint on every rank and DataLoader workers all
use it. zerowatch keeps a history of host and cgroup memory, and the kernel's count of such kills, so it can say
whether that is what happened. SIGSEGV and SIGABRT come from native code.

**Fix.** For memory: offload less or to NVMe, use fewer workers, or ask the scheduler for more. Otherwise find the
sender in `dmesg` or the scheduler's log.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

USE_LESS_HOST_MEMORY = (
    "use less host memory (offload less or to NVMe, fewer DataLoader workers), or ask the scheduler for more"
)
GPU_MEMORY_WONT_HELP = "freeing GPU memory: running out of that raises an exception"
LESS_HOST_MEMORY = "offload less or to NVMe, use fewer workers, or ask for more memory"
FIND_THE_SENDER = "look in dmesg and the scheduler's log"
END_CLEANLY = "end the script with a barrier and torch.distributed.destroy_process_group()"
CHECK_NATIVE_CODE = (
    "native code crashed: read what this rank printed last, and check that compiled extensions match torch and CUDA"
)


def find_the_killer(host: str) -> str:
    return (
        f"memory was not seen to run out, so look for the sender in dmesg and the scheduler's log on {host}; one "
        "large allocation can also outrun the heartbeat"
    )


def read_the_last_lines(ranks: str) -> str:
    return (
        f"read what {ranks} printed last; after `CUDA error`, run again with CUDA_LAUNCH_BLOCKING=1, and after "
        "`NCCL error`, with NCCL_DEBUG=INFO"
    )


def find_the_sender_of(signal: str, host: str) -> str:
    return f"find what sent {signal} on {host}: the scheduler, an operator, or the script itself"


CAUSE = Cause("rank-killed", __doc__, symptoms=("sigkill", "collective-timeout"))
