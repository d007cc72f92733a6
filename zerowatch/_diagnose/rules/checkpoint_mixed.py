"""Finds the cause `checkpoint-mixed` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import checkpoint_mixed as known


def survey(case: Case) -> Iterator[Finding]:
    loads: dict[int, dict[int, list[int]]] = {}  # the load -> the optimizer's steps -> ranks
    for process in case.run.processes:
        for note in process.pinned(notes.OptimizerLoaded):
            loads.setdefault(note.index, {}).setdefault(note.optimizer_steps, []).append(process.rank)
    index = next((index for index, by_steps in loads.items() if len(by_steps) > 1), None)
    if index is None:
        return
    groups = sorted(loads[index].items(), reverse=True)
    behind = sorted(rank for _, ranks in groups[1:] for rank in ranks)
    process = case.run.ranks[behind[0]]
    note = next(note for note in process.pinned(notes.OptimizerLoaded) if note.index == index)
    counts = [f"{steps} on {rank_list(ranks)}" for steps, ranks in groups]
    yield Finding(
        known.WHAT,
        severity="warning",
        ranks=behind,
        step=note.step,
        sites=[Site.of("the load", process.names.site(note.site))],
        evidence=[
            f"The optimizer's step count is {some(counts, 4)}.",
            f"So zero_pp_rank_{behind[0]}'s optim_states.pt is older, and with it that rank's part of every weight.",
        ],
        fix=known.FIX,
    )


RULE = Rule(known.CAUSE, survey=survey, precedence=6, evidence="own")
