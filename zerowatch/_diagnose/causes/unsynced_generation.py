"""Ranks left `generate` at different lengths.

While the weights are partitioned, each generated token is a forward pass that needs every rank. Unless
`synced_gpus` is on, a rank leaves as soon as its own sequences end. transformers turns it on by itself only if it
knows about ZeRO-3, which it does not after a plain `deepspeed.initialize`.

**Fix.** Pass `synced_gpus=True`. Or gather the whole model first, as TRL's `unwrap_model_for_generation` does, which
is faster if it fits.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import LONGER_TIMEOUT, contrast, divergence_finding
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes

SYNC = "pass synced_gpus=True"


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or divergence.kind != "generation" or divergence.rest.action is None:
        return
    odd = divergence.odd
    rest = divergence.rest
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
    summary = f"{rank_list(odd.ranks)} finished generating before the others"
    fix = "pass synced_gpus=True to generate, on every rank"
    finding = divergence_finding(case, divergence, summary, evidence, fix, sites=[Site.of("the generate call", site)])
    finding.phase = "generate"
    finding.wont_help = [
        LONGER_TIMEOUT,
        "the same maximum length on all ranks: any of them can reach its end token sooner",
    ]
    yield finding


CAUSE = Cause(
    "unsynced-generation",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement"),
    law=Law.SAME_COLLECTIVES,
    survey=survey,
)
