"""A rank ran out of memory.

The finding has that rank's ledger, and says which story it is: the job never fitted; one batch was larger than all
before it; evaluation, generation or saving needs more than training; the allocator holds memory that it cannot use;
something else holds the device's memory; or host memory could not be pinned.
[My job runs out of memory](../memory.md) has each. Growth and a model that was loaded whole have causes of their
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
FIND_WHAT_GREW = "look for what the script or its data loader keeps as it goes: outputs, a cache, or a growing list"
FIND_THE_OTHER_USER = (
    "see with nvidia-smi what else is on that GPU: another job, a leftover process, a vLLM server, or other ranks that "
    "use it before they call torch.cuda.set_device"
)
FIND_THE_OTHER_ALLOCATOR = (
    "look for a library with an allocator of its own, such as TensorFlow, JAX or CuPy, and limit it"
)
UNPIN_OFFLOAD = "set pin_memory to false in offload_optimizer and offload_param, or give the job more host memory"
UNPIN_BATCHES = "turn the DataLoader's pin_memory off (dataloader_pin_memory=False), or give the job more host memory"
FOR_PART = {
    "evaluation": "lower per_device_eval_batch_size; with compute_metrics, set eval_accumulation_steps, or shrink the "
    "logits in preprocess_logits_for_metrics",
    "generation": "generate fewer or shorter sequences at a time",
    "saving": "turn stage3_gather_16bit_weights_on_model_save off, and convert the checkpoint later with "
    "zero_to_fp32.py",
}


def is_out_of_memory(kind: str, message: str) -> bool:
    """An absurd request is the echo of a collective that went wrong."""
    is_named = kind in ("MemoryError", "OutOfMemoryError") or bool(_MESSAGE.search(message))
    return is_named and "more than 1EB" not in message


CAUSE = Cause("out-of-memory", __doc__, law=Law.STEADY)
