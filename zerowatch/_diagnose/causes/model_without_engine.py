"""A model was built under `zero.Init` and never given an engine.

Once a ZeRO-3 configuration exists (`TrainingArguments(deepspeed=...)` or accelerate's DeepSpeed plugin is enough),
transformers partitions *every* model that it loads. Only an engine's hooks gather the weights again. A reward model,
judge, teacher or text encoder that is called directly therefore runs on empty weights. Lightning does the same to
whatever `configure_model` builds, and makes the engine only afterwards.

**Fix.** Load it before the training arguments are built, so that it stays whole. Or give it an engine, with TRL's
`prepare_deepspeed(model, accelerator)` or `deepspeed.initialize`, and then call it on all ranks together.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import EmptyWeight
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._known.symptoms.partitioned_weight import ABOUT_EMPTINESS


def _fix(is_by_transformers: bool, is_before_any_engine: bool) -> str:
    whole = "load this model before the training arguments are built"
    if not is_by_transformers:
        whole = "build this model outside zero.Init (under Lightning, outside configure_model)"
    if is_before_any_engine:
        return f"if this is the model to train, call it only once its engine is built; otherwise {whole}"
    return f"{whole}; or give it an engine (TRL's prepare_deepspeed, or deepspeed.initialize) and call it on every rank"


def refine(case: Case, failure: Failure, breach: EmptyWeight) -> Finding | None:
    tensor = breach.tensor
    is_being_built = any(frame.library == "torch.nn.init" for frame in failure.frames)
    if tensor.parameter is None or failure.names.parameter(tensor.parameter) or is_being_built:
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
        confidence="established" if breach.is_proved else "likely",
        parameters=[name],
        sites=sites,
        evidence=[
            f"{name} should have shape {tensor.full_shape}, but is empty on this rank.",
            f"The model was built under zero.Init{at(births[-1]) if births else ''}{why}.",
        ],
        fix=_fix(is_by_transformers, is_before_any_engine=not failure.process.pinned(notes.Engine)),
        wont_help=["model.to(device), or model.eval()"],
    )


CAUSE = Cause(
    "model-without-engine",
    __doc__,
    symptoms=("partitioned-weight",),
    law=Law.WHOLE_WEIGHTS,
    refines={EmptyWeight: refine},
    wording=ABOUT_EMPTINESS,
    is_always_seen=True,
)
