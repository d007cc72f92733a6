"""An engine that was built without an optimizer was asked to train.

DeepSpeed builds such an engine for a reference or reward model, and Trainer builds one when `evaluate()` or
`predict()` comes before `train()`. It gathers weights and nothing more. A Trainer that has one may go on to use it
for training.

**Fix.** Build the engine with an optimizer. Under a Trainer, set `eval_on_start=True` instead of evaluating first, or
evaluate with a Trainer and a model of their own.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

EVALUATE_ON_START = "set eval_on_start=True instead of calling evaluate() or predict() before train()"
GIVE_IT_AN_OPTIMIZER = (
    "if it is meant to train, pass deepspeed.initialize an optimizer, or model_parameters with an optimizer in the "
    "configuration; otherwise make that call only on the engine that trains"
)


CAUSE = Cause("engine-cannot-train", __doc__, law=Law.HOOKED_MODEL)
