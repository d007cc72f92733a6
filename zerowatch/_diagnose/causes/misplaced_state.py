"""A parameter, buffer or tensor attribute was on another device than the rest of the model.

`model.to()` and DeepSpeed move parameters and buffers, but never a plain tensor attribute. A model built on `meta`
and filled with `load_state_dict(assign=True)` keeps on `meta` whatever the checkpoint lacks, such as non-persistent
buffers. Some operations accept mixed devices, so the error can surface in a later module that is not at fault.

**Fix.** Build a tensor that is on `meta` again after loading: it has no values to move. Register an attribute as a
buffer, so that it moves with the model.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.operands_agree import MixedDevices
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.placement import Stray, add_first_disagreement


def _fix(stray: Stray, home: str) -> str:
    if stray.tensor.device == "meta":
        return f"build {stray.name} again on {home} after loading: a tensor on meta has no values to move"
    if stray.kind == "attribute":
        return f"register {stray.name} with register_buffer(), so that it moves with the model"
    return f"move {stray.name} to {home}; give each rank's whole model one device, with no device_map"


def refine(case: Case, failure: Failure, breach: MixedDevices) -> Finding | None:
    placement = breach.placement
    if not (strays := placement.stray_state()):
        return None
    stray = strays[0]
    home = placement.home
    shape = stray.tensor.shape if stray.tensor.full_shape is None else stray.tensor.full_shape
    if not stray.is_in_hand and placement.came_from_outside():
        return None
    evidence = [
        f"The {stray.kind} {stray.name} (shape {shape}) is on "
        f"{stray.tensor.device}, "
        f"while {counted(placement.devices[home].count, 'other tensor')} of the model are on {home}."
    ]
    if len(strays) > 1:
        evidence.append(f"Also away from {home}: {some([other.name for other in strays[1:]])}.")
    if not stray.is_in_hand and stray.module != failure.module:
        evidence.append(
            f"The error surfaced in {failure.module or 'the root module'}, probably on a result computed from it."
        )
    finding = failure.finding(
        f"{stray.name} is on {stray.tensor.device}, and "
        f"{'the rest of the model' if placement.devices[home].count else 'its input'} on {home}",
        confidence="established" if stray.is_in_hand else "likely",
        modules=list(dict.fromkeys(other.module for other in strays))[:8],
        parameters=[other.name for other in strays[:8]],
        evidence=evidence,
        fix=_fix(stray, home),
        wont_help=["moving the batch: that tensor belongs to the model"],
    )
    return add_first_disagreement(failure, finding, "devices")


CAUSE = Cause(
    "misplaced-state", __doc__, symptoms=("cross-device",), law=Law.OPERANDS_AGREE, refines={MixedDevices: refine}
)
