"""Finds the cause `model-without-engine` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.emptiness import placeholder
from zerowatch._format import notes
from zerowatch._known.causes import model_without_engine as known


def explain(case: Case, failure: Failure) -> Finding | None:
    tensor = placeholder(failure)
    is_being_built = failure.symptom in ("init-on-partitioned", "load-into-partitioned")
    if tensor is None or tensor.parameter is None or failure.names.parameter(tensor.parameter) or is_being_built:
        return None
    if not failure.note.in_module_call:  # an engine's hooks would not have gathered it either
        return None
    if failure.note.model and failure.note.model.model is not None:
        return None
    name = tensor.state or tensor.name
    births = [note.where for note in failure.process.pinned(notes.Partitioned) if note.first <= tensor.parameter]
    is_by_transformers = not births or births[-1].passes_through("transformers")
    why = ", which transformers turns on as soon as a ZeRO-3 configuration exists" if is_by_transformers else ""
    kind = failure.note.model.class_ if failure.note.model else "its model"
    sites = [failure.site("the use")]
    if births:
        sites.insert(0, Site.of("where the model was built", births[-1]))
    return failure.finding(
        f"{kind} was partitioned when it was built, and has no engine to gather its weights",
        symptom=failure.symptom or "partitioned-weight",
        confidence="established" if tensor.on_line else "likely",
        parameters=[name],
        sites=sites,
        evidence=[
            f"{name} has shape {tensor.full_shape}, but is empty on this rank.",
            f"It was built under zero.Init{at(births[-1]) if births else ''}{why}. No engine had been built on it.",
        ],
        fix=known.fix(is_by_transformers, is_before_any_engine=not failure.process.pinned(notes.Engine)),
        wont_help=["model.to(device), or model.eval()"],
    )


RULE = Rule(known.CAUSE, explain=explain)
