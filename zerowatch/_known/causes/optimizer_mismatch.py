"""The optimizer's parameter groups are not those that the engine works with.

DeepSpeed takes empty groups out of the optimizer. A scheduler that was built before has counted them, and torch from
2.10 checks the count. LoRA leaves the usual group of weights without decay empty.

ZeRO-3 also partitions only what the model holds. A parameter that is in the optimizer alone, such as a loss's own or
one that was replaced after the optimizer was built, has none of DeepSpeed's attributes.

**Fix.** Leave empty groups out. Build the optimizer last, from `model.parameters()`, and make every trained parameter
a part of the model.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

LEAVE_OUT_EMPTY_GROUPS = "leave empty groups out when the optimizer is built"
UNDER_A_TRAINER = "define the optimizer in the DeepSpeed configuration, or pass one with no empty group"
SCHEDULE_FIRST = "build the scheduler on your own optimizer, and pass it to deepspeed.initialize as lr_scheduler"
BUILD_LAST = (
    "make those parameters a part of the model, and build the optimizer after every change to it, from "
    "model.parameters()"
)


CAUSE = Cause("optimizer-mismatch", __doc__, symptoms=("empty-param-group",), law=Law.HOOKED_MODEL)
