"""Weights get gradients, and the optimizer does not have them.

They never change, and their whole gradients stay in memory. Either the optimizer was built before they were added, or
from a part of the model; or they were frozen when the engine was built. ZeRO-3 takes only the weights that are
trainable at that moment, so unfreezing later has no effect.

**Fix.** Build the optimizer last, from `model.parameters()`. To unfreeze later, leave the weights trainable and give
their group a learning rate of zero until then.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._untrained import untrained_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import not_in_optimizer as known

_WHY = {
    "left-out": "They were not among the optimizer's parameters when the engine was built.",
    "unfrozen": "They were frozen when the engine was built, and ZeRO-3's optimizer takes only what is trainable then.",
}


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    pinned = reversed(process.pinned(notes.UnusedGradient))
    earliest = {(note.engine, group.reason): (note, group) for note in pinned for group in note.groups}
    for note, group in earliest.values():
        yield untrained_finding(
            process,
            note,
            group,
            known.what(group),
            _WHY[group.reason],
            ranks=case.ranks_with(notes.UnusedGradient),
            fix=known.FIX[group.reason],
        )


CAUSE = Cause("not-in-optimizer", __doc__, law=Law.LEARNS, survey=survey, evidence="own")
