"""A partitioned weight was used while it was empty."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

SERIOUS: tuple[notes.Use, ...] = ("write", "read", "gradient", "dimensions")
_WHAT: dict[notes.Use, str] = {
    "write": "{} wrote to the empty placeholder of a partitioned weight, so the weight did not change",
    "read": "{} read the empty placeholder of a partitioned weight, and not its values",
    "gradient": "{} of a partitioned weight was read, which under ZeRO-3 is always None",
    "dimensions": "{} of a partitioned weight was read, which is 1 whatever the weight's shape",
    "shape": "{} read the shape of a partitioned weight, which is [0]",
    "size": "{} of a partitioned weight was read, which is 0",
}
_WHOLE_SHAPE = 'use getattr(weight, "ds_shape", weight.shape), which is the shape of the whole weight'
FIX: dict[notes.Use, str] = {
    "write": "do that inside deepspeed.zero.GatheredParameters(weights, modifier_rank=0), on every rank, with every "
    "weight that the line uses",
    "read": "do that inside deepspeed.zero.GatheredParameters(weights), on every rank, with every weight that the line "
    "uses",
    "gradient": "call deepspeed.utils.safe_get_full_grad(weight) on every rank, between backward and step; to clip, "
    "set gradient_clipping in the DeepSpeed configuration",
    "dimensions": _WHOLE_SHAPE,
    "shape": _WHOLE_SHAPE,
    "size": 'use getattr(weight, "ds_numel", weight.numel()), which is the size of the whole weight',
}


def what(note: notes.PlaceholderUse) -> str:
    return _WHAT[note.use].format(f"`{note.operation}`")


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.PlaceholderUse) or note.has_raised or note.use not in SERIOUS:
        return None
    return EarlyWarning(note, what(note), FIX[note.use], stops_strict_job=note.use == "write")
