"""One rank is stuck outside a collective, and the others wait for it.

The ranks agree so far, and one has simply not arrived. It is reading data, calling a reward service, writing a file
or holding a lock, or it has yet to join the process group. The timeout, when it comes, ends the ranks that wait: on
NCCL with SIGABRT, sometimes after an error about data that never arrived. The stuck rank is stopped after them.

While the job lives this is a provisional note, because the rank may only be slow. It is withdrawn if progress
resumes.

**Fix.** Look at the line where that rank stands, and give that call a timeout. If it is rightly slow, raise the
timeout of the process group that the finding names, and `ZEROWATCH_STALL` with it. `ddp_timeout` reaches only the
default group: DeepSpeed's copy of it has torch's default, which is 10 minutes on NCCL.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

PREPARE_OR_WAIT_LONGER = "prepare data before the job, or raise the timeout"
FIND_THE_CALL = "find why that call does not return, and give it a timeout"


def find_the_kernel(rank: int) -> str:
    return f"find the kernel that does not end on rank {rank}: a run with CUDA_LAUNCH_BLOCKING=1 stands in it"


def find_the_delay(raising_the_timeout: str) -> str:
    return f"find what that rank did just before this line; if it is rightly slow, {raising_the_timeout}"


CAUSE = Cause("rank-stalled", __doc__, symptoms=("collective-timeout",))
