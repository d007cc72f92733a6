"""A parameter has no elements.

DeepSpeed skips a gather that would carry nothing, and then asserts that the weight has been gathered. A dummy
parameter that only tells a module its device does this, and so does a layer of width 0.

**Fix.** Register it as a buffer, or leave it out.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law


def make_a_buffer(name: str) -> str:
    return f"make {name} a buffer, with register_buffer(); or leave it out, if its size is 0 by mistake"


CAUSE = Cause("empty-parameter", __doc__, symptoms=("param-status",), law=Law.WHOLE_WEIGHTS)
