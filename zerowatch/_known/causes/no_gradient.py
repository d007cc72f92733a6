"""Trainable weights get no gradient.

The loss can still fall, because the other weights learn. zerowatch watches the modules of such weights in steps 5, 64
and 512, to see why.

| Reason | Severity |
|---|---|
| They run inside a reentrant checkpoint, none of whose inputs needs a gradient, as after frozen embeddings | warning |
| They run under `no_grad` | warning |
| Their output is detached or unused | warning from 1% of the elements; `info` below, and for `lm_head` or `pooler` |
| They do not run, as with an unused expert | `info`, from step 64 |

**Fix.** Use `use_reentrant=False` or `enable_input_require_grads()`; remove the `no_grad` or `detach`; or freeze what
is not meant to learn.
"""

from __future__ import annotations

import re

from zerowatch._format import notes
from zerowatch._format.parts import UntrainedWeights
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

_LEAST_SHARE = 0.01
_SPARE_HEAD = re.compile(r"\b(lm_head|pooler)\b")  # transformers runs these whether or not they are wanted
WHY = {
    "checkpoint": "They run inside a reentrant checkpoint, and none of its inputs has requires_grad, so backward "
    "never enters it.",
    "no-grad": "They run with gradients off, under no_grad or inference_mode.",
    "unreached": "Their modules run with gradients on, and backward never reaches the weights: the result is detached, "
    "or is not used in the loss.",
    "not-run": "Their modules did not run in the step that was watched.",
}
FIX = {
    "checkpoint": "call model.enable_input_require_grads(), or requires_grad_() on the checkpoint's input; or pass "
    "use_reentrant=False",
    "no-grad": "take them out of no_grad; or, if they are not meant to learn, freeze them before the engine is built",
    "unreached": "remove the detach(), .data or torch.tensor() between them and the loss; or freeze them",
    "not-run": "if they are not meant to learn, freeze them, which also frees their optimizer state",
}


def is_serious(group: UntrainedWeights) -> bool:
    if group.reason == "unreached":
        return group.share >= _LEAST_SHARE and not all(map(_SPARE_HEAD.search, group.names))
    return group.reason != "not-run"


def what(group: UntrainedWeights) -> str:
    return f"no gradient reaches {group.described}"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.NoGradient) and (group := next(filter(is_serious, note.groups), None)):
        return EarlyWarning(note, what(group), FIX[group.reason], stops_strict_job=group.reason == "checkpoint")
    return None


CAUSE = Cause("no-gradient", __doc__, law=Law.LEARNS, foresee=foresee)
