"""Backward was given a loss that does not lead to the model.

The loss was replaced by a constant, rebuilt from `.item()` or `.detach()`, or computed with gradients off. If that
happens on every rank, torch or DeepSpeed raises. If it happens on one, as with a guard against NaN, that rank reduces
no gradient while the others wait for it.

Reentrant checkpointing cuts the graph too, when the input of a checkpointed block needs no gradient. LoRA's frozen
embeddings set that up.

**Fix.** Keep the loss attached to the model's output. To skip a batch, use `0 * logits.sum()`. With frozen
embeddings, call `model.enable_input_require_grads()`.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

KEEP_ATTACHED = (
    "compute the loss from the model's output with no detach(), .item() or new tensor between; to skip a batch, use "
    "0 * logits.sum()"
)
INPUT_GRADIENTS = (
    "if the blocks are checkpointed, call model.enable_input_require_grads() before the engine is built; otherwise "
    f"{KEEP_ATTACHED}"
)
GRADIENTS_ON = "run that pass outside torch.no_grad() and torch.inference_mode()"
ONE_NUMBER = "reduce the loss to one number first, with .mean() or .sum()"


CAUSE = Cause("loss-without-graph", __doc__, symptoms=("collective-timeout",), law=Law.ONE_BACKWARD)
