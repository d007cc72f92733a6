"""A deep copy holds empty weights.

`copy.deepcopy` of a partitioned model copies the empty placeholders and none of DeepSpeed's shards. The copy, meant
as an EMA, a reference or a teacher, has weights with no elements, and nothing can gather them.

**Fix.** Copy inside `deepspeed.zero.GatheredParameters(list(model.parameters()))` on every rank, or before the model
is partitioned, or load the second model with `from_pretrained`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import EmptyCopy, empty_weight
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._known.symptoms.partitioned_weight import ABOUT_EMPTINESS
from zerowatch._known.warnings import copy_of_partitioned as known

SUMMARY = "a deep copy of a partitioned model has empty weights"


def refine(case: Case, failure: Failure, breach: EmptyCopy) -> Finding | None:
    copies = failure.process.pinned(notes.Copy)
    tensor = breach.tensor
    proof = tensor.copied_at is not None
    if not proof and empty_weight(failure):
        return None
    number = tensor.copied_at if proof else copies[-1].site
    site = failure.names.site(number)
    when = next((f", first run at step {note.step}," for note in copies if note.site == number), "")
    return failure.finding(
        SUMMARY,
        confidence="established" if proof else "likely",
        parameters=[tensor.state] if tensor.state else [],
        sites=[Site.of("the copy", site), failure.site("the use")],
        evidence=[
            f"The deep copy{at(site)}{when} was made while the weights were partitioned, so it took their empty "
            "placeholders.",
            f"{tensor.state or '`' + tensor.name + '`'} {'is one of these empty copies' if proof else 'is empty'}.",
        ],
        fix=known.COPY_WHEN_GATHERED,
        start=Start(breach.event, "the deep copy"),
        wont_help=["gathering the copy: it has no shards"],
    )


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared(notes.Copy)[:3]:
        yield Finding(
            SUMMARY,
            severity="warning",
            ranks=shared.ranks,
            step=shared.note.step,
            sites=[Site.of("the copy", shared.process.names.site(shared.note.site))],
            evidence=["The weights were partitioned at the time, so the copy took their empty placeholders."],
            fix=known.COPY_WHEN_GATHERED,
        )


CAUSE = Cause(
    "copy-of-partitioned",
    __doc__,
    symptoms=("partitioned-weight", "param-status"),
    law=Law.WHOLE_WEIGHTS,
    refines={EmptyCopy: refine},
    wording=ABOUT_EMPTINESS,
    survey=survey,
    is_always_seen=True,
)
