"""A tensor was in a state that autograd does not allow.

A tensor that is made under `torch.inference_mode()` can never enter a graph or be changed outside it. A model's caches
and ZeRO-3's whole weights are made as they are needed, so an evaluation in that mode can spoil the training after it.

ZeRO-3 also puts autograd functions of its own around modules. An in-place operation on the result of one, such as a
leaf module's, can then be refused, although it works without DeepSpeed.

**Fix.** Evaluate under `torch.no_grad()`. Write in-place operations out of place: `h = h + x`, and `inplace=False`.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

USE_NO_GRAD = "use torch.no_grad() instead of torch.inference_mode()"
OUT_OF_PLACE = "write that operation out of place (h = h + x, inplace=False), or clone() the tensor first"
FIND_THE_OPERATION = (
    "run once with torch.autograd.set_detect_anomaly(True) to see which operation saved it, and write the later change "
    "out of place"
)
STEP_LAST = "call backward on every loss before the optimizer steps, or run that forward again after the step"


CAUSE = Cause("autograd-state", __doc__, law=Law.OPERANDS_AGREE)
