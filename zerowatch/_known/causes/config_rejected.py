"""DeepSpeed could not read its configuration.

The commonest reason is `"auto"`. Only Trainer and accelerate fill that in, and DeepSpeed itself takes it for text.
Otherwise a key is unknown, or a value is of the wrong type.

It also checks the total batch against the number of ranks, which is 1 until the process group exists.

**Fix.** Put numbers in the place of `"auto"` before DeepSpeed reads the configuration. `zerowatch check FILE` finds
unknown keys.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

JOIN_FIRST = "call deepspeed.init_distributed() before that line"
FILL_IN = 'put values in the place of "auto" before DeepSpeed reads the configuration, or let Trainer build the engine'
CORRECT_THE_KEY = "correct the key that the error names; zerowatch check FILE says which keys this DeepSpeed reads"


CAUSE = Cause("config-rejected", __doc__, symptoms=("batch-config-mismatch",))
