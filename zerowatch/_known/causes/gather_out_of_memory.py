"""The device ran out of memory while weights were being gathered.

ZeRO-3 fits a model by holding only a slice of it. A gather needs the whole of each weight on every rank, so more
GPUs do not help. TRL gathers the entire model for generation by default. A module's own fetch can also be the last
straw, on top of activations and of weights that are kept for reuse.

**Fix.** For generation, `ds3_gather_for_generation=False`, which is slower and does not go with vLLM. For a gather
of your own, take one layer at a time.
 For a fetch, lower `stage3_max_live_parameters`, `stage3_prefetch_bucket_size` or the batch size.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

NO_GATHER_FOR_GENERATION = "unless the job uses vLLM, set ds3_gather_for_generation=False (generation gets slower)"
MAKE_ROOM_FOR_GENERATION = (
    "make room for the whole model: offload the optimizer, or generate on other GPUs with a vLLM server"
)
GATHER_OR_FETCH_LESS = (
    "gather one layer at a time, and lower stage3_max_live_parameters, stage3_prefetch_bucket_size or the batch size"
)
FETCH_LESS = "lower stage3_max_live_parameters, stage3_prefetch_bucket_size or the batch size, or offload parameters"
GATHER_LESS = "gather fewer weights at a time, such as one layer's"


CAUSE = Cause("gather-out-of-memory", __doc__, symptoms=("oom-on-gather",))
