"""A module read another's weight for the first time after ZeRO-3 had recorded its trace.

Reading `self.child.weight` in a parent's forward, even for its dtype or device, makes DeepSpeed register the weight
as an *external parameter* of the parent. From then on the parent fetches it too. If the first read comes in a later
step, the trace no longer fits. If it comes on some ranks only, they issue a gather that the others do not.

**Fix.** Take the dtype or device from an activation. If the values are needed, call
`deepspeed.zero.register_external_parameter(parent, weight)` before the first step.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law


def do_not_read(weight: str) -> str:
    return (
        f"take a dtype or device from an activation, and not from {weight}; if its values are needed, call "
        "deepspeed.zero.register_external_parameter(module, weight) before the first step"
    )


CAUSE = Cause("late-external-parameter", __doc__, symptoms=("tracing-error",), law=Law.HOOKED_MODEL)
