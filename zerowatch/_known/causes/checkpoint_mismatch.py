"""A checkpoint was saved by another number of ranks, or for another model.

Each rank saves a flat slice of the trainable weights and of their optimizer state. A slice fits only the same number
of ranks, the same shapes, the same frozen weights and the same parameter groups.

**Fix.** Resume as it was saved, or convert it with `ds_to_universal.py`. To keep only the weights, load what
`zero_to_fp32.py` writes before the engine is built.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

_ONLY_WEIGHTS = "to keep only the weights, load what zero_to_fp32.py writes before the engine is built"
LOAD_LOOSELY = "pass load_module_strict=False to load_checkpoint, and load the frozen weights from the base model"
SAME_MODEL = (
    f"resume with the model, frozen weights, dtype and parameter groups that it was saved with; or, {_ONLY_WEIGHTS}"
)


def same_ranks(saved: int) -> str:
    return f"resume with world size {saved}; or convert it with ds_to_universal.py; or, {_ONLY_WEIGHTS}"


CAUSE = Cause("checkpoint-mismatch", __doc__, symptoms=("resume-failure",), law=Law.WHOLE_CHECKPOINT)
