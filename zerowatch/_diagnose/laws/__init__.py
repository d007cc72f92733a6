"""One file a law. Each check reads recorded state, and never an error's text: on a GPU, kernels word the errors."""

from __future__ import annotations

from collections.abc import Callable

from zerowatch._diagnose.laws import (
    hooked_model,
    one_backward,
    operands_agree,
    same_on_all_ranks,
    whole_checkpoint,
    whole_weights,
)
from zerowatch._diagnose.laws.law import Held, Law, Unknown, Verdict
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure

_CHECKS: dict[Law, Callable[[Case, Failure], Verdict]] = {
    Law.SAME_BUILD: same_on_all_ranks.check_builds,
    Law.SAME_COLLECTIVES: same_on_all_ranks.check_collectives,
    Law.HOOKED_MODEL: hooked_model.check,
    Law.WHOLE_CHECKPOINT: whole_checkpoint.check,
    Law.ONE_BACKWARD: one_backward.check,
    Law.WHOLE_WEIGHTS: whole_weights.check,
    Law.OPERANDS_AGREE: operands_agree.check,
}


def check_laws(case: Case, failure: Failure) -> dict[Law, Verdict]:
    """The breaches are those that touch this failure, through a weight, a module, an engine or an operand."""
    verdicts = {law: check(case, failure) for law, check in _CHECKS.items()}
    if failure.process.damage:
        for law, verdict in verdicts.items():
            if isinstance(verdict, Held):
                verdicts[law] = Unknown("this rank's recording is damaged")
    return verdicts
