"""A gather met a module that backward had left active.

ZeRO-3 releases a module's weights when the gradient of its input arrives. A module whose input needs no gradient,
such as an embedding or the first trainable layer after frozen ones, gets no such signal. It stays active until the
optimizer steps. `GatheredParameters` between a backward and that step therefore cannot free the weight on exit.

**Fix.** Gather after the optimizer has stepped: with gradient accumulation, at the end of a window. DeepSpeed 0.19.3
and later release these modules when backward ends. The error's hint about `modifier_rank` does not apply.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.releases import Release, Releases, Versions, either

FIXED_IN = Release("deepspeed", "0.19.3")  # which releases such modules when backward ends
GATHER_AFTER_THE_STEP = "gather only after the optimizer has stepped"


def fix(versions: Versions, has_trainer: bool) -> str:
    when = "in on_step_end or on_step_begin" if has_trainer else "after the engine.step() that ends a window"
    return either(f"gather only once the optimizer has stepped ({when})", FIXED_IN.upgrade(versions))


CAUSE = Cause(
    "gather-before-release", __doc__, symptoms=("active-sub-modules",), releases=Releases(fixed_in=(FIXED_IN,))
)
