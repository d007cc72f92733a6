"""A rank ran out of memory.

The finding has that rank's ledger, and says which story it is: the job never fitted; one batch was larger than all
before it; evaluation, generation or saving needs more than training; or the allocator holds memory that it cannot
use. [My job runs out of memory](../memory.md) has each. Growth and a model that was loaded whole have causes of their
own.

**Fix.** The finding names the settings that free the most, each with its bytes.
"""

from __future__ import annotations

import re

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

_MESSAGE = re.compile(
    r"(CUDA|HIP|XPU|NPU|MPS) (error: )?out of memory|can't allocate memory|not enough memory|bad_alloc"
)
CAP_THE_LENGTH = "cap the length (max_length, or truncation in the collator), or drop the few longest examples"
DEFRAGMENT = "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
FOR_PART = {
    "evaluation": "lower per_device_eval_batch_size; with compute_metrics, set eval_accumulation_steps, or shrink the "
    "logits in preprocess_logits_for_metrics",
    "generation": "generate fewer or shorter sequences at a time, or set ds3_gather_for_generation=False",
    "saving": "turn stage3_gather_16bit_weights_on_model_save off, and convert the checkpoint later with "
    "zero_to_fp32.py",
}


def is_out_of_memory(kind: str, message: str) -> bool:
    """An absurd request is the echo of a collective that went wrong."""
    is_named = kind in ("MemoryError", "OutOfMemoryError") or bool(_MESSAGE.search(message))
    return is_named and "more than 1EB" not in message


CAUSE = Cause("out-of-memory", __doc__, law=Law.STEADY)
