"""Every process of the job was killed at once.

No rank wrote an ending, and no launcher outlived them. A container that passes its memory limit ends like this where
the kernel kills its whole group, as it does under Kubernetes 1.28 and later. So does a job whose node goes down, or
whose scheduler sends SIGKILL. The last heartbeat has the memory in use and the limit.

**Fix.** Ask the scheduler why the job ended: `kubectl describe pod` says `OOMKilled`, and `sacct` says `OUT_OF_MEMORY`
or `NODE_FAIL`. For memory: offload less or to NVMe, use fewer workers, or ask for more.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

ASK_THE_SCHEDULER = (
    "ask the scheduler why the job ended (kubectl describe pod, sacct, dmesg): a memory limit, which one "
    "large allocation can pass between two heartbeats; a node that failed; or a forced stop"
)


CAUSE = Cause("job-killed", __doc__, symptoms=("sigkill",))
