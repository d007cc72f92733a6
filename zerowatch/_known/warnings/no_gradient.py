"""Trainable weights get no gradient."""

from __future__ import annotations

import re

from zerowatch._format import notes
from zerowatch._format.parts import UntrainedWeights
from zerowatch._known.warning import EarlyWarning, LiveJob

_LEAST_SHARE = 0.01
_SPARE_HEAD = re.compile(r"\b(lm_head|pooler)\b")  # transformers runs these whether or not they are wanted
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


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.NoGradient) and (group := next(filter(is_serious, note.groups), None)):
        return EarlyWarning(note, what(group), FIX[group.reason], stops_strict_job=group.reason == "checkpoint")
    return None
