"""The steps have become slower.

The finding gives the step from which that is so, and the part that grew. It takes at least six steps on each side,
and twice the time; or a third more, if a step takes over a second. Evaluation and saving are left out. If the
batches have grown enough to account for it, as in a curriculum, it is only `info`.

**Fix.** Look at what changed at that step in the part that grew: longer batches or completions, a list that is walked
in each step, slower storage, or a device that throttles.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

LARGER_BATCHES = "nothing, if the batches are meant to grow; otherwise cap their length, or shuffle the data"
_SUSPECTS = {
    "data": "slower storage, larger examples, or a loader whose workers have fallen behind",
    "other": "a list that is walked in each step, logging, or a slower reward",
    "generation": "longer completions",
    "optimizer": "with offload, the host's cores or NVMe; otherwise a hot device",
}


def fix(part: str) -> str:
    suspects = _SUSPECTS.get(part, "longer inputs, a hot device, or a busy network")
    return f"look at what changed in that part at that step: {suspects}"


CAUSE = Cause("slowdown", __doc__, law=Law.STEADY)
