"""Ranks left `generate` at different lengths.

While the weights are partitioned, each generated token is a forward pass that needs every rank. Unless
`synced_gpus` is on, a rank leaves as soon as its own sequences end. transformers turns it on by itself only if it
knows about ZeRO-3, which it does not after a plain `deepspeed.initialize`.

**Fix.** Pass `synced_gpus=True`. Or gather the whole model first, as TRL's `unwrap_model_for_generation` does, which
is faster if it fits.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.divergence import LONGER_TIMEOUT, contrast, fork_finding
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import counted, rank_list


def survey(case: Case) -> Iterator[Finding]:
    fork = case.fork
    if fork is None or fork.kind != "generation" or fork.rest.action is None:
        return
    odd, rest = fork.odd, fork.rest
    position = odd.action.moment.position if odd.action else odd.position
    left = next((note for note in reversed(odd.process.notes("generate")) if note["event"] <= position), None)
    evidence = [contrast(fork)]
    if left:
        evidence = [
            f"At step {fork.step} {rank_list(odd.ranks)} left generate after "
            f"{counted(max(0, left['passes'] - 1), 'token')} and "
            f"{odd.describe(rest)}, while {rank_list(rest.ranks)} went on generating.",
            f"synced_gpus was {'on' if left['synced'] else 'off'}.",
        ]
    site = rest.process.names.site((fork.rest.action.moment.phase("generate") or {}).get("site"))
    yield fork_finding(
        case,
        fork,
        f"{rank_list(odd.ranks)} finished generating before the others",
        evidence,
        sites=[Site.of("the generate call", site)],
        phase="generate",
        fix="pass synced_gpus=True to generate, on every rank",
        wont_help=[LONGER_TIMEOUT, "the same maximum length on all ranks: any of them can reach its end token sooner"],
    )


RULE = Rule("unsynced-generation", __doc__, ("collective-timeout", "rank-disagreement"), survey=survey, precedence=2)
