"""A module or parameter was added or replaced after the engine was built.

An engine partitions, hooks and optimises what the model holds when `deepspeed.initialize` runs. A later adapter, a
new head or a resized embedding is unknown to it. Depending on the version, DeepSpeed then trips over the new weight,
or never trains it.

**Fix.** Make every change before the engine is built: under a Trainer, before `train()` or `evaluate()`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, some
from zerowatch._diagnose.laws.hooked_model import AddedLate
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._known.warnings import model_changed_after_init as known


def _finding(shared: Shared[notes.LateParameters]) -> Finding:
    names = shared.process.names
    note = shared.note
    built = names.engine_site(note.engine)
    changed = names.site(note.site)
    sites = [Site.of("where the engine was built", built)]
    if note.site:
        sites.insert(0, Site.of("the change", changed))
    more = f" ({note.count} in all)" if note.count > 3 else ""
    return Finding(
        f"{note.modules[0] or note.parameters[0]} got new weights after the engine was built",
        ranks=shared.ranks,
        modules=note.modules,
        parameters=note.parameters,
        model=names.engine_model(note.engine),
        sites=sites,
        evidence=[
            f"The engine was built{at(built)}. Afterwards{at(changed)} the model gained {some(note.parameters)}{more}.",
            "The engine did not partition these, and the optimizer does not train them.",
        ],
        fix=known.CHANGE_EARLIER,
    )


def _about_modules(failure: Failure, note: notes.LateModules) -> Finding:
    built = failure.names.engine_site(note.engine)
    changed = failure.names.site(note.site)
    return failure.finding(
        f"{note.modules[0]} joined the model after the engine was built",
        modules=note.modules,
        sites=[Site.of("the change", changed), Site.of("where the engine was built", built), failure.site()],
        evidence=[
            f"The engine was built{at(built)}. Afterwards{at(changed)} the model gained {some(note.modules)}.",
            "DeepSpeed sets up every module, with parameters or without, only when the engine is built.",
        ],
        fix=known.CHANGE_EARLIER,
    )


def refine(case: Case, failure: Failure, breach: AddedLate) -> Finding:
    if isinstance(breach.note, notes.LateModules):
        return _about_modules(failure, breach.note)
    return failure.add_facts(_finding(Shared(failure.process, breach.note, case.ranks_with(notes.LateParameters))))


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared(notes.LateParameters)[:3]:
        yield replace(_finding(shared), severity="warning", step=shared.note.step)


CAUSE = Cause(
    "model-changed-after-init",
    __doc__,
    symptoms=("in-forward-attribute",),
    law=Law.HOOKED_MODEL,
    refines={AddedLate: refine},
    survey=survey,
    is_always_seen=True,
)
