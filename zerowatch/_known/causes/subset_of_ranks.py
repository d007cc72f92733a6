"""Only some ranks evaluated, generated, gathered or saved.

With DDP each rank has the whole model, so `if rank == 0:` around an evaluation or a save is fine. Under ZeRO-3 each
has only a slice of every weight. Any forward pass, `generate`, `GatheredParameters` or `save_checkpoint` needs all
ranks. A collective of your own needs every member of its process group, and all must name that same group.

**Fix.** Make the call on every rank, and keep only the printing or the writing of the file under the rank test.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

CALL_EVERYWHERE = "make the call on every rank"
NARROW_THE_RANK_TEST = (
    "make this call on every rank, and keep only the printing or the writing of files under the rank test"
)
SAME_NUMBER_OF_PASSES = (
    "run the same number of passes on every rank: evaluate on all of them, and pad the data so that each has "
    "as many batches"
)
BUILD_TOGETHER = "build or load the model on all ranks at once: not under a rank test, nor in main_process_first()"
SAME_GROUP = "pass the same group= on all of its members, and use several groups in the same order on every rank"
ALL_OR_NONE = "make this call on every rank or on none; if it hangs on a condition, all_reduce that condition first"


CAUSE = Cause(
    "subset-of-ranks", __doc__, symptoms=("collective-timeout", "rank-disagreement"), law=Law.SAME_COLLECTIVES
)
