"""Ranks built different parameters.

ZeRO-3 pairs the ranks' weights by their order alone, and gives each rank a slice. If a shape or a dtype differs, the
first collective on that weight fails or hangs. If only the order differs, the slices of different weights are joined,
and nothing may be raised at all. A head that is sized from a rank's own shard of the data does the first. Building
modules from a `set` of strings does the second, because each process hashes them differently.

**Fix.** Build the model from values that are the same on every rank. Compute sizes from the whole data set, or
broadcast them, and sort whatever is iterated over.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

SAME_SHAPE = "take that size from something that all ranks share, such as the whole data set, or broadcast it first"
SAME_DTYPE = "load or cast the model to one dtype on every rank"
SAME_ORDER = "create the modules in one order on every rank: sort any set or listing that they are built from"
SAME_FROZEN = "freeze the same weights on every rank"
SAME_MODULES = "build the same modules on every rank, even those that only one rank will use"


CAUSE = Cause("parameters-differ", __doc__, symptoms=("collective-timeout", "rank-disagreement"), law=Law.SAME_BUILD)
