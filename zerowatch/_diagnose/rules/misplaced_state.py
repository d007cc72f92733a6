"""A parameter, buffer or tensor attribute was on another device than the rest of the model.

`model.to()` and DeepSpeed move parameters and buffers, but never a plain tensor attribute. A model built on `meta`
and filled with `load_state_dict(assign=True)` keeps on `meta` whatever the checkpoint lacks, such as non-persistent
buffers. Some operations accept mixed devices, so the error can surface in a later module that is not at fault.

**Fix.** Build a tensor that is on `meta` again after loading: it has no values to move. Register an attribute as a
buffer, so that it moves with the model.
"""

from __future__ import annotations

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.placement import find_placement
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import counted, some
from zerowatch._recording.format import Facts


def _fix(stray: Facts, home: str) -> str:
    if stray["device"] == "meta":
        return f"build {stray['name']} again on {home} after loading: a tensor on meta has no values to move"
    if stray["kind"] == "attribute":
        return f"register {stray['name']} with register_buffer(), so that it moves with the model"
    return f"move {stray['name']} to {home}; give each rank's whole model one device, with no device_map"


def explain(case: Case, failure: Failure) -> Finding | None:
    placement = find_placement(failure)
    if placement is None or not (strays := placement.stray_state()):
        return None
    stray, home = strays[0], placement.home
    is_in_hand = stray.get("in_hand", False)
    if not is_in_hand and placement.came_from_outside():
        return None
    evidence = [
        f"The {stray['kind']} {stray['name']} (shape {stray.get('full_shape', stray['shape'])}) is on "
        f"{stray['device']}, "
        f"while {counted(placement.devices[home]['count'], 'other tensor')} of the model are on {home}."
    ]
    if len(strays) > 1:
        evidence.append(f"Also away from {home}: {some([other['name'] for other in strays[1:]])}.")
    if not is_in_hand and stray["module"] != failure.module:
        evidence.append(
            f"The error surfaced in {failure.module or 'the root module'}, probably on a result computed from it."
        )
    return failure.finding(
        f"{stray['name']} is on {stray['device']}, and "
        f"{'the rest of the model' if placement.devices[home]['count'] else 'its input'} on {home}",
        confidence="established" if is_in_hand else "likely",
        modules=list(dict.fromkeys(other["module"] for other in strays))[:8],
        parameters=[other["name"] for other in strays[:8]],
        evidence=evidence,
        fix=_fix(stray, home),
        wont_help=["moving the batch: the stray tensor belongs to the model"],
    )


RULE = Rule("misplaced-state", __doc__, ("cross-device",), explain, precedence=4)
