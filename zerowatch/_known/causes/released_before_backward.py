"""Backward needed a weight that ZeRO-3 had not gathered for it.

ZeRO-3 gathers a module's weights again when the gradient of its output arrives. It finds that output only in a
tensor, or in a tuple, list or dict of them. A module that returns a dataclass or any other object gets no gather. Nor
does a weight that entered the graph under `GatheredParameters`, outside its module.

A leaf module has a trap of its own. DeepSpeed ends its backward with a hook that fires at once if no *positional*
input needs a gradient.

**Fix.** Return tensors in a tuple or a dict. Use a weight inside its own module's forward. Pass a leaf module its
hidden states by position.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

RETURN_TENSORS = (
    "return a tuple or a dict of tensors from every module, and use a weight only in its own module's forward"
)
ONLY_IN_ITS_MODULE = (
    "use a weight in the loss only inside its own module's forward; drop a term of zero, which ZeRO-3 does not need, "
    "and leave a penalty to the optimizer's weight_decay"
)
USE_INSIDE_A_MODULE = (
    "use that weight inside a module's forward, with no GatheredParameters; or keep the gather open until backward has "
    "run; or, if no gradient is wanted, use it under torch.no_grad()"
)


def return_tensors(module: str) -> str:
    return f"return a tuple, a NamedTuple or a dict from {module}"


def pass_by_position(module: str) -> str:
    return f"pass {module} an input that needs a gradient by position; or do not mark it as a leaf module"


CAUSE = Cause("released-before-backward", __doc__, symptoms=("backward-size-zero",), law=Law.ONE_BACKWARD)
