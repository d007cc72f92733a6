"""Finds the cause `misplaced-state` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.placement import Stray, find_placement
from zerowatch._known.causes import misplaced_state as known


def _fix(stray: Stray, home: str) -> str:
    if stray.tensor.device == "meta":
        return known.build_again(stray.name, home)
    if stray.kind == "attribute":
        return known.register_as_buffer(stray.name)
    return known.move(stray.name, home)


def explain(case: Case, failure: Failure) -> Finding | None:
    placement = find_placement(failure)
    if placement is None or not (strays := placement.stray_state()):
        return None
    stray, home = strays[0], placement.home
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
    return failure.finding(
        f"{stray.name} is on {stray.tensor.device}, and "
        f"{'the rest of the model' if placement.devices[home].count else 'its input'} on {home}",
        confidence="established" if stray.is_in_hand else "likely",
        modules=list(dict.fromkeys(other.module for other in strays))[:8],
        parameters=[other.name for other in strays[:8]],
        evidence=evidence,
        fix=_fix(stray, home),
        wont_help=["moving the batch: the stray tensor belongs to the model"],
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=4)
