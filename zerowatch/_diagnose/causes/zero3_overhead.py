"""One of ZeRO-3's usual costs takes a large share of each step.

The results are right, so it is `info`. `zerowatch profile` lists each cost with its share, and from a tenth of the
step it is also a finding. A trace that is dropped in each step is [`trace-thrash`](trace-thrash.md).

| Cost | Setting |
|---|---|
| Many tiny gathers | `stage3_param_persistence_threshold`, `stage3_prefetch_bucket_size` |
| Generation gathers the weights for each token | `ds3_gather_for_generation`, or a gather around `generate` |
| Any other wait for weights, from 40% of a step | The micro-batch size, `stage3_prefetch_bucket_size`, the stage |
| Offload | `offload_optimizer`, `offload_param`, `pin_memory` |
| The allocator empties its cache and retries | `PYTORCH_CUDA_ALLOC_CONF`, the batch size |

**Fix.** Change the setting, if there is memory to spare.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.resources.overheads import overheads
from zerowatch._diagnose.model.resources.times import clock_of, steady

_FEWEST_STEPS = 4
_LEAST_SHARE = 0.1


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    rows = steady(process.usage())
    if len(rows) < _FEWEST_STEPS or case.ranks_that("raised", "signalled", "exited", "vanished") or case.stalled:
        return
    for overhead in overheads(case.run, process):
        if overhead.share >= _LEAST_SHARE:
            yield Finding(
                overhead.what,
                severity="info",
                ranks=sorted(case.run.ranks),
                evidence=[f"{overhead.measured} takes {overhead.share:.0%} of the time, by {clock_of(rows)}."],
                fix=overhead.fix,
            )


CAUSE = Cause("zero3-overhead", __doc__, survey=survey, is_fixed_in_code=False, needs_real_job=True)
