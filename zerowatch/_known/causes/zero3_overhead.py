"""One of ZeRO-3's usual costs takes a large share of each step.

The results are right, so it is `info`. `zerowatch profile` lists each cost with its share, and from a tenth of the
step it is also a finding. A trace that is dropped in each step is [`trace-thrash`](trace-thrash.md).

| Cost | Setting |
|---|---|
| Many tiny gathers | `stage3_param_persistence_threshold`, `stage3_prefetch_bucket_size` |
| Generation gathers the weights for each token | `ds3_gather_for_generation`, or a gather around `generate` |
| Offload | `offload_optimizer`, `offload_param`, `pin_memory` |
| The allocator empties its cache and retries | `PYTORCH_CUDA_ALLOC_CONF`, the batch size |

**Fix.** Change the setting, if there is memory to spare.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

FEWER_GATHERS = (
    "raise stage3_param_persistence_threshold, so that small weights stay whole, and stage3_prefetch_bucket_size"
)
GATHER_ONCE = (
    "if the whole model fits, gather it once: ds3_gather_for_generation=True, or GatheredParameters around generate"
)
KEEP_OPTIMIZER = "if its state fits on the device, drop offload_optimizer; else accumulate more"
KEEP_WEIGHTS = "if the weights fit on the device, drop offload_param; else use a larger micro-batch"
PIN = ", and set its pin_memory"
RELIEVE_ALLOCATOR = "lower the micro-batch size"


CAUSE = Cause("zero3-overhead", __doc__)
