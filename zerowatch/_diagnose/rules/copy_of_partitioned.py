"""A deep copy holds empty weights.

`copy.deepcopy` of a partitioned model copies the empty placeholders and none of DeepSpeed's shards. The copy, meant
as an EMA, a reference or a teacher, has weights with no elements, and nothing can gather them.

**Fix.** Copy inside `deepspeed.zero.GatheredParameters(list(model.parameters()))` on every rank, or before the model
is partitioned, or load the second model with `from_pretrained`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.emptiness import empty_weights, placeholder
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import at

FIX = (
    "make the copy inside deepspeed.zero.GatheredParameters(list(model.parameters())), on every rank; or build "
    "the second model anew"
)


def explain(case: Case, failure: Failure) -> Finding | None:
    copies = failure.process.pinned("copy")
    empty = [tensor for tensor, _ in empty_weights(failure)]
    if failure.symptom == "param-status":  # the copy was given an engine
        empty = [tensor for _, tensor in failure.tensors() if tensor.get("full_shape") == [0]]
    proof = next((tensor for tensor in empty if "copied_at" in tensor), None)
    if not copies or not empty or (proof is None and placeholder(failure)):
        return None
    number = proof["copied_at"] if proof else copies[-1]["site"]
    site = failure.names.site(number)
    when = next((f", first run at step {note['step']}," for note in copies if note["site"] == number), "")
    tensor = proof or empty[0]
    return failure.finding(
        "a deep copy of a partitioned model has empty weights",
        confidence="established" if proof else "likely",
        parameters=[tensor["state"]] if tensor["state"] else [],
        sites=[Site.of("the copy", site), failure.site("the use")],
        evidence=[
            f"The deep copy{at(site)}{when} was made while the weights were partitioned, so it took their empty "
            "placeholders.",
            f"{tensor['state'] or '`' + tensor['name'] + '`'} {'is one of those' if proof else 'is empty'}.",
        ],
        fix=FIX,
        wont_help=["gathering the copy: it has no shards"],
    )


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared("copy")[:3]:
        yield Finding(
            "a deep copy of a partitioned model has empty weights",
            severity="warning",
            ranks=shared.ranks,
            step=shared.note["step"],
            sites=[Site.of("the copy", shared.process.names.site(shared.note["site"]))],
            evidence=["The weights were partitioned at the time, so the copy took their empty placeholders."],
            fix=FIX,
        )


RULE = Rule("copy-of-partitioned", __doc__, ("partitioned-weight", "param-status"), explain, survey, precedence=4)
