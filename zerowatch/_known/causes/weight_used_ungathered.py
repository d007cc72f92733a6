"""A partitioned weight was used without its module's hooks.

A weight is whole only while its own module is being called. Reading `model.embed.weight` from outside, calling
`module.forward(x)` instead of `module(x)`, or handing the weight to a fused loss gets the empty placeholder. So does
any pass after the hooks were removed and not put back, which happens when an exception leaves TRL's
`unwrap_model_for_generation`.

**Fix.** Call the module, or wrap the use in `deepspeed.zero.GatheredParameters(weight)` on every rank. Add
`modifier_rank=0` to write to it.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

GATHER = "wrap that use in deepspeed.zero.GatheredParameters"
GATHER_TO_LOAD = "load inside GatheredParameters(..., modifier_rank=0), or before the model is partitioned"
GATHER_TO_INITIALISE = "upgrade transformers; in your own model, gather around the initialiser with modifier_rank=0"
READ_THE_WHOLE_SHAPE = "find where that size is taken: read weight.ds_shape there, or take it from the configuration"
CATCH_INSIDE = "let no exception leave the block that removed the hooks: catch it inside"


def gather_on_every_rank(is_write: bool) -> str:
    return f"{GATHER}({'..., modifier_rank=0' if is_write else 'the weight'}), on every rank"


MAY_WRITE = "add modifier_rank=0 if it changes the weight"


CAUSE = Cause(
    "weight-used-ungathered",
    __doc__,
    symptoms=("partitioned-weight", "load-into-partitioned", "init-on-partitioned"),
    law=Law.WHOLE_WEIGHTS,
)
