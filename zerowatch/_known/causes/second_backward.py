"""Backward ran through one forward pass twice.

ZeRO-3 gathers a module's weights for backward once for each forward. A second backward over a retained graph finds
them released. Without `retain_graph`, torch refuses it first. The same happens when a tensor of an earlier step, such
as a hidden state or a running loss, is still attached to its graph and enters this step's loss.

**Fix.** Add the losses and call backward once, or run a forward for each. Detach whatever is carried from step to
step.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

ONE_BACKWARD = "add the losses and call backward once; or run a forward of its own for each"
DETACH_BETWEEN_MODELS = (
    "detach() one model's output before the other gets it; or run a forward of its own for each loss"
)
DETACH = "detach() whatever is carried from one pass to the next, such as a hidden state, a cache or a running loss"


CAUSE = Cause("second-backward", __doc__, symptoms=("backward-size-zero",), law=Law.ONE_BACKWARD)
