"""Finds the cause `model-changed-after-init` in a recording."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, some
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import model_changed_after_init as known

_ABOUT_MARKS = re.compile(r"'(ds_\w+|_in_forward|_external_params|partition\w*|all_gather\w*)'")


def _finding(shared: Shared[notes.LateParameters]) -> Finding:
    names, note = shared.process.names, shared.note
    built, changed = names.engine_site(note.engine), names.site(note.site)
    sites = [Site.of("where the engine was built", built)]
    if note.site:
        sites.insert(0, Site.of("the change", changed))
    more = f" ({note.count} in all)" if note.count > 3 else ""
    return Finding(
        f"{note.modules[0] or note.parameters[0]} changed after the engine was built",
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
    built, changed = failure.names.engine_site(note.engine), failure.names.site(note.site)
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


def explain(case: Case, failure: Failure) -> Finding | None:
    is_about_marks = failure.note.type == "AttributeError" and _ABOUT_MARKS.search(failure.message)
    is_about_a_weight = failure.symptom in ("partitioned-weight", "cross-device")
    for shared in case.shared(notes.LateParameters):
        if is_about_marks or (is_about_a_weight and failure.module in shared.note.modules):
            return failure.add_facts(_finding(shared))
    late = failure.process.last(notes.LateModules)
    return _about_modules(failure, late) if late and is_about_marks else None


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared(notes.LateParameters)[:3]:
        yield replace(_finding(shared), severity="warning", step=shared.note.step)


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=3)
