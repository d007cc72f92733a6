"""Finds the cause `copy-of-partitioned` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.emptiness import empty_weights, placeholder
from zerowatch._format import notes
from zerowatch._known.causes import copy_of_partitioned as known

SUMMARY = "a deep copy of a partitioned model has empty weights"


def explain(case: Case, failure: Failure) -> Finding | None:
    copies = failure.process.pinned(notes.Copy)
    empty = empty_weights(failure)
    if failure.symptom == "param-status":  # the copy was given an engine
        empty = [tensor for _, tensor in failure.tensors() if tensor.full_shape == [0]]
    proof = next((tensor for tensor in empty if tensor.copied_at is not None), None)
    if not copies or not empty or (proof is None and placeholder(failure)):
        return None
    number = proof.copied_at if proof else copies[-1].site
    site = failure.names.site(number)
    when = next((f", first run at step {note.step}," for note in copies if note.site == number), "")
    tensor = proof or empty[0]
    return failure.finding(
        SUMMARY,
        confidence="established" if proof else "likely",
        parameters=[tensor.state] if tensor.state else [],
        sites=[Site.of("the copy", site), failure.site("the use")],
        evidence=[
            f"The deep copy{at(site)}{when} was made while the weights were partitioned, so it took their empty "
            "placeholders.",
            f"{tensor.state or '`' + tensor.name + '`'} {'is one of those' if proof else 'is empty'}.",
        ],
        fix=known.COPY_WHEN_GATHERED,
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


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=4)
