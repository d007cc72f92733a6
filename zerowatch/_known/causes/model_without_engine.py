"""A model was built under `zero.Init` and never given an engine.

Once a ZeRO-3 configuration exists (`TrainingArguments(deepspeed=...)` or `zero3_init_flag: true` is enough),
transformers partitions *every* model that it loads. Only an engine's hooks gather the weights again. A reward model,
judge, teacher or text encoder that is called directly therefore runs on empty weights. Lightning does the same to
whatever `configure_model` builds, and makes the engine only afterwards.

**Fix.** Load it before the training arguments are built, so that it stays whole. Or give it an engine, with TRL's
`prepare_deepspeed(model, accelerator)` or `deepspeed.initialize`, and then call it on all ranks together.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

ENGINE_OR_LOAD_EARLIER = "give it an engine, or load it before the ZeRO-3 configuration exists"


def fix(is_by_transformers: bool, is_before_any_engine: bool) -> str:
    whole = "load this model before the training arguments are built"
    if not is_by_transformers:
        whole = "build this model outside zero.Init (under Lightning, outside configure_model)"
    if is_before_any_engine:
        return f"if this is the model to train, call it only once its engine is built; otherwise {whole}"
    return f"{whole}; or give it an engine (TRL's prepare_deepspeed, or deepspeed.initialize) and call it on every rank"


CAUSE = Cause("model-without-engine", __doc__, symptoms=("partitioned-weight",), law=Law.WHOLE_WEIGHTS)
