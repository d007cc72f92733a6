"""A swallowed exception skipped a module's release.

ZeRO-3 releases a module's weights in a hook after its forward. An exception skips that hook. If the job catches it,
as code that skips out-of-memory batches does, the module counts as active from then on, and the next
`GatheredParameters` cannot free its weights.

**Fix.** Call `engine.empty_partition_cache()` in the `except` block. All ranks must skip the same batch.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

EMPTY_THE_CACHE = "call engine.empty_partition_cache() after catching it"
EMPTY_THE_CACHE_ON_EVERY_RANK = "call engine.empty_partition_cache() after catching the exception, on every rank"
FIX_THE_FIRST_ERROR = "deal with that first exception; the failed gather only follows from it"


CAUSE = Cause("forward-interrupted", __doc__, symptoms=("active-sub-modules",))
