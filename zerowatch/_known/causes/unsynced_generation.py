"""Ranks left `generate` at different lengths.

While the weights are partitioned, each generated token is a forward pass that needs every rank. Unless
`synced_gpus` is on, a rank leaves as soon as its own sequences end. transformers turns it on by itself only if it
knows about ZeRO-3, which it does not after a plain `deepspeed.initialize`.

**Fix.** Pass `synced_gpus=True`. Or gather the whole model first, as TRL's `unwrap_model_for_generation` does, which
is faster if it fits.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

SYNC = "pass synced_gpus=True"
SYNC_ON_EVERY_RANK = "pass synced_gpus=True to generate, on every rank"


CAUSE = Cause(
    "unsynced-generation", __doc__, symptoms=("collective-timeout", "rank-disagreement"), law=Law.SAME_COLLECTIVES
)
