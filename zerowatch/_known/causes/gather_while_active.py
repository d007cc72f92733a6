"""A gather ran inside a forward, a backward or a hook that was using the weight.

While a module runs, ZeRO-3 has already gathered its weights and marked them as in use. `GatheredParameters` on one
of them does nothing on entry, and on exit tries to free a weight that the module still needs.

**Fix.** Remove the gather and use the weight directly. To gather several weights of which some may be in use, pass
only those whose `ds_status` is `NOT_AVAILABLE`, or move the gather out of the pass.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

DROP_THE_GATHER = "drop that gather: the weight is already whole there"


def drop_the_gather_of(weight: str) -> str:
    return f"drop the gather around {weight}, which is already whole there; or move the gather out of the pass"


CAUSE = Cause("gather-while-active", __doc__, symptoms=("active-sub-modules",))
