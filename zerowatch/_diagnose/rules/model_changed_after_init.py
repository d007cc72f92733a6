"""A module or parameter was added or replaced after the engine was built.

An engine partitions, hooks and optimises what the model holds when `deepspeed.initialize` runs. A later adapter, a
new head or a resized embedding is unknown to it. Depending on the version, DeepSpeed then trips over the new weight,
or never trains it.

**Fix.** Make every change before the engine is built: under a Trainer, before `train()` or `evaluate()`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from zerowatch._diagnose.case import Case, Shared
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import at, some
from zerowatch._recording.format import Facts


def _story(shared: Shared) -> Facts:
    names, note = shared.process.names, shared.note
    engine = names.engine(note["engine"])
    built, changed = names.site(engine.get("site")), names.site(note["site"])
    more = f" ({note['count']} in all)" if note["count"] > 3 else ""
    return {
        "summary": f"{note['modules'][0] or note['parameters'][0]} changed after the engine was built",
        "ranks": shared.ranks,
        "modules": note["modules"],
        "parameters": note["parameters"],
        "model": names.model(engine.get("model")),
        "sites": [Site.of("the change", changed)] * bool(note["site"]) + [Site.of("where the engine was built", built)],
        "evidence": [
            f"The engine was built{at(built)}. Afterwards{at(changed)} the model gained "
            f"{some(note['parameters'])}{more}.",
            "The engine did not partition these, and the optimizer does not train them.",
        ],
        "fix": "make that change before the engine is built",
    }


def explain(case: Case, failure: Failure) -> Finding | None:
    for shared in case.shared("late-parameters"):
        is_about_marks = failure.note["type"] == "AttributeError" and re.search(
            r"'(ds_\w+|_in_forward|_external_params|partition\w*|all_gather\w*)'", failure.message
        )
        is_inside = failure.module in shared.note["modules"] and failure.symptom in (
            "partitioned-weight",
            "cross-device",
        )
        if is_about_marks or is_inside:
            return failure.finding(**_story(shared))
    return None


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared("late-parameters")[:3]:
        yield Finding(severity="warning", step=shared.note["step"], **_story(shared))


RULE = Rule("model-changed-after-init", __doc__, ("in-forward-attribute",), explain, survey, precedence=3)
