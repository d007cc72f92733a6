"""A parameter has no elements.

DeepSpeed skips a gather that would carry nothing, and then asserts that the weight has been gathered. A dummy
parameter that only tells a module its device does this, and so does a layer of width 0.

**Fix.** Register it as a buffer, or leave it out.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import NoElements
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure


def refine(case: Case, failure: Failure, breach: NoElements) -> Finding:
    weight = breach.weight
    return failure.finding(
        f"{weight.name} has no elements, so ZeRO-3 cannot gather it",
        modules=[weight.module],
        parameters=[weight.name],
        evidence=[f"It was built with shape {weight.shape}. DeepSpeed skips its gather, and then expects it whole."],
        fix=f"make {weight.name} a buffer, with register_buffer(); or leave it out, if its size is 0 by mistake",
    )


CAUSE = Cause(
    "empty-parameter", __doc__, symptoms=("param-status",), law=Law.WHOLE_WEIGHTS, refines={NoElements: refine}
)
