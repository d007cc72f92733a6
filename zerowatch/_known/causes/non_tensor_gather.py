"""A Python scalar went to `gather_for_metrics`.

Given anything but tensors, accelerate's `gather_for_metrics` turns to `gather_object`, which expects a list from
each rank and flattens them. A number, usually from `.item()`, cannot be flattened. It works on one process, because
nothing is gathered there, and has nothing to do with ZeRO.

**Fix.** Gather the tensor and call `.item()` last. For sums and counts use `accelerator.gather`:
`gather_for_metrics` trims an uneven last batch, which makes a total too low.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

GATHER_THE_TENSOR = "gather the tensor and call .item() last: accelerator.gather(count).sum().item()"


def upgrade_or_patch(library: str, fix: str) -> str:
    return f"upgrade {library}, or patch that call: {fix}"


CAUSE = Cause("non-tensor-gather", __doc__, symptoms=("gather-for-metrics",))
