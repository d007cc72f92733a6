"""Finds the cause `lost-write` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import lost_write as known


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared(notes.Write):
        note, names = shared.note, shared.process.names
        modifier = note.modifier_rank
        if modifier is None:
            why = "The gather had no modifier_rank, so each rank kept its old shard."
            fix = known.NAME_A_MODIFIER
        elif modifier in case.run.ranks and modifier not in shared.ranks and case.endings[modifier].how != "running":
            why = f"Only {rank_list(shared.ranks)} wrote, and rank {modifier}'s unchanged weight was then sent to all."
            fix = known.write_on(modifier)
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


RULE = Rule(known.CAUSE, survey=survey)
