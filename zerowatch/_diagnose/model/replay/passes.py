"""A rank's latest forward pass, and the backward calls that belong to it."""

from __future__ import annotations

from dataclasses import dataclass, field

from zerowatch._diagnose.model.replay.moment import lead_up, replay
from zerowatch._format import layout
from zerowatch._read.process import Process


@dataclass
class BackwardCall:
    site: int  # 0 for a plain `loss.backward()`
    engine: int | None = None
    reached: list[int] = field(default_factory=list)  # modules, in order


@dataclass
class LastPass:
    """Empty if no pass is recorded in this step or the one before."""

    site: int = 0
    grad: bool | None = None
    modules: list[int] = field(default_factory=list)  # in order
    backwards: list[BackwardCall] = field(default_factory=list)
    has_stepped: bool = False  # the engine's step was called between that forward and its latest backward
    gathers: list[int] = field(default_factory=list)  # the positions of those with gradients on, since the step


def last_pass(process: Process, end: int) -> LastPass:
    """As of position `end`. A pass without gradients does not take the place of one that still awaits its backward."""
    latest = LastPass()
    is_current = True
    has_stepped = False
    gathers: list[int] = []
    for moment, code in replay(process, lead_up(process, end, steps_back=1)):
        if moment.position >= end:
            break
        kind, index, size = layout.split_code(code)
        if kind == layout.PASS:
            is_current = bool(size) or not latest.grad or bool(latest.backwards)
            if is_current:
                latest = LastPass(index, bool(size))
                has_stepped = False
        elif kind == layout.FORWARD and is_current:
            latest.modules.append(index)
        elif kind == layout.BACKWARD:
            if not latest.backwards:
                latest.backwards.append(BackwardCall(0))
            latest.backwards[-1].reached.append(index)
        elif kind == layout.PHASE:
            phase = process.names.phase(index)
            if phase.name == "backward":
                latest.backwards.append(BackwardCall(phase.site, phase.engine))
                latest.has_stepped = has_stepped
            elif phase.name == "step":
                has_stepped = True
                gathers = []
            elif phase.name == "gather" and phase.grad:
                gathers.append(moment.position)
    latest.gathers = gathers
    return latest


def last_site_without_gradients(process: Process, end: int) -> int:
    """Of a pass in this step or the one before. 0 if there was none."""
    site = 0
    for moment, code in replay(process, lead_up(process, end, steps_back=1)):
        kind, index, size = layout.split_code(code)
        if moment.position < end and kind == layout.PASS and not size:
            site = index
    return site
