"""A write under `GatheredParameters` was thrown away.

Without `modifier_rank`, a gather is read-only: on exit each rank drops the whole weight and keeps its old shard. With
`modifier_rank=0`, only rank 0's changes count. Nothing raises. Finding this means reading the weights, so it needs
`ZEROWATCH=deep`. Gathers made by TRL itself, which discards merged adapters on purpose, are not checked.

**Fix.** Pass `modifier_rank=0`, and make the change on rank 0 or on all ranks.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import lost_write as known


def _write_on(rank: int) -> str:
    return f"make the change on rank {rank}, the modifier_rank"


def _has_told_all(case: Case, rank: int) -> bool:
    return rank in case.run.ranks and not case.run.ranks[rank].damage and case.endings[rank].how != "running"


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared(notes.Write):
        note = shared.note
        names = shared.process.names
        modifier = note.modifier_rank
        if modifier is None:
            why = "The gather had no modifier_rank, so each rank kept its old shard."
            fix = known.NAME_A_MODIFIER
        elif modifier not in shared.ranks and _has_told_all(case, modifier):
            why = f"Only {rank_list(shared.ranks)} wrote, and rank {modifier}'s unchanged weight was then sent to all."
            fix = _write_on(modifier)
        else:
            continue
        parameters = [names.parameter_name(number) for number in note.parameters]
        yield Finding(
            f"a change to {some(parameters, 2)} was thrown away",
            severity="warning",
            ranks=shared.ranks,
            step=note.step,
            parameters=parameters,
            modules=list(
                dict.fromkeys(tensor.module for number in note.parameters for tensor in names.parameter(number))
            ),
            sites=[Site.of("the gather", names.site(note.site))],
            evidence=["Its values at the end of the block differed from those at the start.", why],
            fix=fix,
        )


CAUSE = Cause("lost-write", __doc__, survey=survey)
