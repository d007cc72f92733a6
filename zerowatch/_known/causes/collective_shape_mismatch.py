"""Ranks made the same collective call with tensors of different sizes.

`all_gather`, `all_reduce` and `accelerator.gather` need the same size and dtype on every rank. Batches that are
padded to their own longest sequence differ. NCCL then hangs or returns garbage, and gloo aborts.

**Fix.** Pad first, with `accelerator.pad_across_processes(tensor, dim=...)`; or reduce to a fixed size before the
call; or use `gather_object`.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

PAD_FIRST = "pad them to one shape first"
PAD_ACROSS_PROCESSES = "pad them with accelerator.pad_across_processes first"
SAME_DTYPE = "cast the tensor to one dtype on every rank before this call"
SAME_SHAPE = (
    "give the tensor one shape on every rank first: accelerator.pad_across_processes(tensor, dim=...) does that"
)


CAUSE = Cause(
    "collective-shape-mismatch",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement", "gather-for-metrics"),
    law=Law.SAME_COLLECTIVES,
)
