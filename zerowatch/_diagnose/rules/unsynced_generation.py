"""Finds the cause `unsynced-generation` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import LONGER_TIMEOUT, contrast, divergence_finding
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import unsynced_generation as known


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or divergence.kind != "generation" or divergence.rest.action is None:
        return
    odd, rest = divergence.odd, divergence.rest
    position = odd.action.moment.position if odd.action else odd.position
    left = next((note for note in reversed(odd.process.notes(notes.Generate)) if note.event <= position), None)
    evidence = [contrast(divergence)]
    if left:
        evidence = [
            f"At step {divergence.step} {rank_list(odd.ranks)} left generate after "
            f"{counted(max(0, left.passes - 1), 'token')} and "
            f"{odd.describe(rest)}, while {rank_list(rest.ranks)} went on generating.",
            f"synced_gpus was {'on' if left.synced else 'off'}.",
        ]
    generating = divergence.rest.action.moment.phase("generate")
    site = rest.process.names.site(generating.site if generating else None)
    yield divergence_finding(
        case,
        divergence,
        f"{rank_list(odd.ranks)} finished generating before the others",
        evidence,
        sites=[Site.of("the generate call", site)],
        phase="generate",
        fix=known.SYNC_ON_EVERY_RANK,
        wont_help=[LONGER_TIMEOUT, "the same maximum length on all ranks: any of them can reach its end token sooner"],
    )


RULE = Rule(known.CAUSE, survey=survey, precedence=2)
