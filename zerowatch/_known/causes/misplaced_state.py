"""A parameter, buffer or tensor attribute was on another device than the rest of the model.

`model.to()` and DeepSpeed move parameters and buffers, but never a plain tensor attribute. A model built on `meta`
and filled with `load_state_dict(assign=True)` keeps on `meta` whatever the checkpoint lacks, such as non-persistent
buffers. Some operations accept mixed devices, so the error can surface in a later module that is not at fault.

**Fix.** Build a tensor that is on `meta` again after loading: it has no values to move. Register an attribute as a
buffer, so that it moves with the model.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

ONE_DEVICE = "give each rank's whole model one device, with no device_map, and prepare every model"


def build_again(name: str, home: str) -> str:
    return f"build {name} again on {home} after loading: a tensor on meta has no values to move"


def register_as_buffer(name: str) -> str:
    return f"register {name} with register_buffer(), so that it moves with the model"


def move(name: str, home: str) -> str:
    return f"move {name} to {home}; give each rank's whole model one device, with no device_map"


CAUSE = Cause("misplaced-state", __doc__, symptoms=("cross-device",), law=Law.OPERANDS_AGREE)
