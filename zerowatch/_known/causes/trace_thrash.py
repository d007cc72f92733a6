"""The order of modules keeps changing, so prefetch is off.

ZeRO-3 prefetches only once it has recorded a whole pass and the next ones repeat it. LayerDrop, routing, or passes of
different shapes in turn make it drop the trace again and again. The results are right, but every module waits for its
own gather. TRL's hook registration in each step, and a switch to evaluation, are not counted.

**Fix.** Keep the order fixed: run every layer and mask its output, or mark the block that varies with
`set_z3_leaf_modules`. If the time lost is small, leave it. A leaf has
a trap of its own: see `released-before-backward`.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.causes.module_divergence import LEAF_CAVEAT

NONE_NEEDED = "none is needed while steps go on; if the job hangs here, record it"
NOTHING_TO_FIX = (
    "passes with and without a backward take turns; if that is how the trainer works, as in KTO, there is "
    "nothing to fix"
)
KEEP_THE_ORDER = (
    "keep the order fixed (run every layer and mask its output), or mark the block that varies with "
    f"set_z3_leaf_modules. {LEAF_CAVEAT}"
)


CAUSE = Cause("trace-thrash", __doc__, symptoms=("trace-cache-invalidated",))
