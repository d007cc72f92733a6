"""An engine that was built without an optimizer was asked to train.

DeepSpeed builds such an engine for a reference or reward model, and Trainer builds one when `evaluate()` or
`predict()` comes before `train()`. It gathers weights and nothing more. A Trainer that has one may go on to use it
for training.

**Fix.** Build the engine with an optimizer. Under a Trainer, set `eval_on_start=True` instead of evaluating first, or
evaluate with a Trainer and a model of their own.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.laws.hooked_model import NoOptimizer
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format.parts import CallSite
from zerowatch._known.advice import Advice, Change

EVALUATE_ON_START = Advice(
    "set eval_on_start=True instead of calling evaluate() or predict() before train()",
    Change("trainer", "eval_on_start", True),
)
_GIVE_IT_AN_OPTIMIZER = (
    "if it is meant to train, pass deepspeed.initialize an optimizer, or model_parameters with an optimizer in the "
    "configuration; otherwise make that call only on the engine that trains"
)


def is_built_by_evaluation(site: CallSite) -> bool:
    return any(call.endswith((".evaluate", ".predict", ".evaluation_loop")) for call in site.through)


def refine(case: Case, failure: Failure, breach: NoOptimizer) -> Finding | None:
    engine = breach.engine
    if failure.moment.phase("save", "load") and failure.note.type != "AttributeError":
        return None  # such an engine can save and load its weights
    built = failure.names.site(engine.site)
    is_by_evaluation = is_built_by_evaluation(built)
    how = ", by an evaluation that came before train()" if is_by_evaluation else ""
    return failure.finding(
        f"{breach.call.function} needs an optimizer, and this model's engine was built without one",
        model=failure.names.model(engine.model),
        sites=[Site.of("where the engine was built", built), failure.site("the call")],
        evidence=[f"Engine {engine.engine} was built for inference{at(built)}{how}."],
        fix=EVALUATE_ON_START if is_by_evaluation else _GIVE_IT_AN_OPTIMIZER,
    )


CAUSE = Cause(
    "engine-cannot-train", __doc__, symptoms=("no-optimizer",), law=Law.HOOKED_MODEL, refines={NoOptimizer: refine}
)
