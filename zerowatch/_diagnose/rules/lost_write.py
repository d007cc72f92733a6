"""A write under `GatheredParameters` was thrown away.

Without `modifier_rank`, a gather is read-only: on exit each rank drops the whole weight and keeps its old shard. With
`modifier_rank=0`, only rank 0's changes count. Nothing raises. Finding this means reading the weights, so it needs
`ZEROWATCH=deep`. Gathers made by TRL itself, which discards merged adapters on purpose, are not checked.

**Fix.** Pass `modifier_rank=0`, and make the change on rank 0 or on all ranks.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import rank_list, some
from zerowatch._faults import is_lost_write


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared("write"):
        note, names = shared.note, shared.process.names
        modifier = note["modifier_rank"]
        if is_lost_write(note):
            why = "The gather had no modifier_rank, so each rank kept its old shard."
            fix = "pass modifier_rank=0 to GatheredParameters"
        elif modifier in case.run.ranks and modifier not in shared.ranks and case.endings[modifier].how != "running":
            why = f"Only {rank_list(shared.ranks)} wrote, and rank {modifier}'s unchanged weight was then sent to all."
            fix = f"make the change on rank {modifier}, the modifier_rank"
        else:
            continue
        parameters = [names.parameter_name(number) for number in note["parameters"]]
        yield Finding(
            f"a change to {some(parameters, 2)} was thrown away",
            severity="warning",
            ranks=shared.ranks,
            step=note["step"],
            parameters=parameters,
            modules=list(
                dict.fromkeys(tensor.module for number in note["parameters"] for tensor in names.parameter(number))
            ),
            sites=[Site.of("the gather", names.site(note["site"]))],
            evidence=["Its values at the end of the block differed from those at the start.", why],
            fix=fix,
        )


RULE = Rule("lost-write", __doc__, survey=survey)
