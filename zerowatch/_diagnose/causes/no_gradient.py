"""Trainable weights get no gradient.

The loss can still fall, because the other weights learn. zerowatch watches the modules of such weights in steps 5, 64
and 512, to see why.

| Reason | Severity |
|---|---|
| They run inside a reentrant checkpoint, none of whose inputs needs a gradient, as after frozen embeddings | warning |
| They run under `no_grad` | warning |
| Their output is detached or unused | warning from 1% of the elements; `info` below, and for `lm_head` or `pooler` |
| They do not run, as with an unused expert | `info`, from step 64 |

**Fix.** Use `use_reentrant=False` or `enable_input_require_grads()`; remove the `no_grad` or `detach`; or freeze what
is not meant to learn.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._untrained import untrained_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import no_gradient as known

_WHY = {
    "checkpoint": "They run inside a reentrant checkpoint, and none of its inputs has requires_grad, so backward "
    "never enters it.",
    "no-grad": "They run with gradients off, under no_grad or inference_mode.",
    "unreached": "Their modules run with gradients on, and backward never reaches the weights: the result is detached, "
    "or is not used in the loss.",
    "not-run": "Their modules did not run in the step that was watched.",
}


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    latest = {note.engine: note for note in process.pinned(notes.NoGradient)}
    for note in latest.values():
        for group in note.groups:
            yield untrained_finding(
                process,
                note,
                group,
                known.what(group),
                _WHY[group.reason],
                severity="warning" if known.is_serious(group) else "info",
                ranks=case.ranks_with(notes.NoGradient),
                fix=known.FIX[group.reason],
            )


CAUSE = Cause("no-gradient", __doc__, law=Law.LEARNS, survey=survey)
