"""The steps have become slower.

The finding gives the step from which that is so, and the part that grew. It takes at least six steps on each side,
and twice the time; or a third more, if a step takes over a second. Evaluation and saving are left out.

**Fix.** Look at what changed at that step in the part that grew: longer batches or completions, a list that is walked
in each step, slower storage, or a device that throttles.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

FIX = "look at what changed in that part at that step: longer inputs, a growing list, slower storage, or a hot device"


CAUSE = Cause("slowdown", __doc__, law=Law.STEADY)
