"""A model was called after its engine had been destroyed.

`destroy()` takes ZeRO-3's hooks off the model, and leaves its weights partitioned. Nothing gathers them any more.
Trainer does this by itself when `evaluate()` or `predict()` comes before `train()`: it builds an engine for inference,
destroys that as training begins, and then goes on calling it.

**Fix.** Under a Trainer, set `eval_on_start=True`, or evaluate with a separate Trainer and model. Otherwise build a new
engine before the next call.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes.engine_cannot_train import EVALUATE_ON_START, is_built_by_evaluation
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.laws.hooked_model import Unhooked
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes


def refine(case: Case, failure: Failure, breach: Unhooked) -> Finding | None:
    if not isinstance(breach.note, notes.Destroy):
        return None
    built = failure.names.engine_site(breach.note.engine)
    is_by_evaluation = is_built_by_evaluation(built)
    how = ", by an evaluation that came before train()" if is_by_evaluation else ""
    return failure.finding(
        "the model was called after its engine had been destroyed",
        confidence="established" if breach.weight.is_proved else "likely",
        parameters=[breach.subject],
        sites=[Site.of("where the engine was built", built), failure.site("the call")],
        evidence=[
            f"The engine was built{at(built)}{how}. It was destroyed at step {breach.note.step}, and no other was "
            f"built.",
            f"So nothing gathered {breach.subject}, and its module ran with it empty.",
        ],
        fix=EVALUATE_ON_START if is_by_evaluation else "call destroy() only when the model is no longer needed",
        wont_help=["GatheredParameters around the call"],
        start=Start(breach.event, "the engine is destroyed"),
    )


CAUSE = Cause(
    "engine-destroyed", __doc__, symptoms=("partitioned-weight",), law=Law.HOOKED_MODEL, refines={Unhooked: refine}
)
