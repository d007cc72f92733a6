"""Finds the cause `engine-cannot-train` in a recording."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import engine_cannot_train as known

_ABOUT_TRAINING = re.compile(r"optimizer|'backward'|'step'|'DeepSpeedZeRoOffload' object", re.IGNORECASE)
_TRAINING_CALLS = ("backward", "step", "_take_model_step", "save_checkpoint", "offload_states", "reload_states")


def _engine_asked(failure: Failure) -> notes.Engine | None:
    """The one without an optimizer that the failing call can have been made on."""
    engines = failure.process.pinned(notes.Engine)
    if phase := failure.moment.phase("backward", "step", "save", "load"):
        engines = [engine for engine in engines if engine.engine == phase.engine]
    elif any(engine.trains for engine in engines) and "without an optimizer" not in failure.message:
        return None
    return next((engine for engine in engines if not engine.trains), None)


def explain(case: Case, failure: Failure) -> Finding | None:
    calls = [frame for frame in failure.frames_in(*_TRAINING_CALLS) if frame.package in ("deepspeed", "accelerate")]
    engine = _engine_asked(failure) if calls and _ABOUT_TRAINING.search(failure.message) else None
    if engine is None:
        return None
    built = failure.names.site(engine.site)
    is_by_evaluation = any(call.endswith((".evaluate", ".predict", ".evaluation_loop")) for call in built.through)
    how = ", by an evaluation that came before train()" if is_by_evaluation else ""
    return failure.finding(
        f"{calls[0].function} needs an optimizer, and this model's engine was built without one",
        model=failure.names.model(engine.model),
        sites=[Site.of("where the engine was built", built), failure.site("the call")],
        evidence=[f"Engine {engine.engine} was built for inference{at(built)}{how}."],
        fix=known.EVALUATE_ON_START if is_by_evaluation else known.GIVE_IT_AN_OPTIMIZER,
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=4)
