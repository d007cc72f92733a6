"""A model was built under `zero.Init` and never given an engine.

Once a ZeRO-3 configuration exists (`TrainingArguments(deepspeed=...)` or `zero3_init_flag: true` is enough),
transformers partitions *every* model that it loads. Only an engine's hooks gather the weights again. A reward model,
judge, teacher or text encoder that is called directly therefore runs on empty weights. Lightning does the same to
whatever `configure_model` builds, and makes the engine only afterwards.

**Fix.** Load it before the training arguments are built, so that it stays whole. Or give it an engine, with TRL's
`prepare_deepspeed(model, accelerator)` or `deepspeed.initialize`, and then call it on all ranks together.
"""

from __future__ import annotations

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.emptiness import placeholder
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import at


def _fix(is_by_transformers: bool, is_before_any_engine: bool) -> str:
    whole = "load this model before the training arguments are built"
    if not is_by_transformers:
        whole = "build this model outside zero.Init (under Lightning, outside configure_model)"
    if is_before_any_engine:
        return f"if this is the model to train, call it only once its engine is built; otherwise {whole}"
    return f"{whole}; or give it an engine (TRL's prepare_deepspeed, or deepspeed.initialize) and call it on every rank"


def explain(case: Case, failure: Failure) -> Finding | None:
    found = placeholder(failure)
    is_being_built = failure.symptom in ("init-on-partitioned", "load-into-partitioned")
    if found is None or failure.names.parameter(found[0]["parameter"]) or is_being_built:
        return None
    if not failure.note["in_module_call"]:  # an engine's hooks would not have gathered it either
        return None
    tensor, is_on_line = found
    name = tensor["state"] or tensor["name"]
    births = [note["where"] for note in failure.process.pinned("partitioned") if note["first"] <= tensor["parameter"]]
    is_by_transformers = not births or any(call.startswith("transformers ") for call in births[-1]["through"])
    why = ", which transformers turns on as soon as a ZeRO-3 configuration exists" if is_by_transformers else ""
    kind = (failure.note["model"] or {}).get("class", "its model")
    return failure.finding(
        f"{kind} was partitioned when it was built, and has no engine to gather its weights",
        symptom=failure.symptom or "partitioned-weight",
        confidence="established" if is_on_line else "likely",
        parameters=[name],
        sites=[*(Site.of("where the model was built", where) for where in births[-1:]), failure.site("the use")],
        evidence=[
            f"{name} has shape {tensor['full_shape']}, but is empty on this rank.",
            f"It was built under zero.Init{at(births[-1]) if births else ''}{why}. No engine had been built on it.",
        ],
        fix=_fix(is_by_transformers, is_before_any_engine=not failure.process.pinned("engine")),
        wont_help=["model.to(device), or model.eval()"],
    )


RULE = Rule("model-without-engine", __doc__, ("partitioned-weight",), explain)
