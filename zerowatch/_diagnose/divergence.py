"""What the findings about a fork have in common."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from zerowatch._diagnose.actions import describe_collective
from zerowatch._diagnose.case import Case
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.fork_kinds import Fork
from zerowatch._diagnose.wording import rank_list
from zerowatch._recording import format as fmt

LONGER_TIMEOUT = "a longer timeout, or NCCL settings: the ranks would never meet"


def contrast(fork: Fork) -> str:
    odd, rest = fork.odd, fork.rest
    return (
        f"At step {fork.step} {rank_list(odd.ranks)} {odd.describe(rest)}, while {rank_list(rest.ranks)} "
        f"{rest.describe(odd)}."
    )


def _what_followed(case: Case, fork: Fork) -> list[str]:
    entries = [(side, side.entry) for side in fork.sides[:6] if side.entry]
    sent = [
        f"{rank_list(side.ranks)}: "
        + (
            f"the gradients of {side.process.names.module(entry.code >> fmt.INDEX_SHIFT)}"
            if entry.lane == fmt.GRADIENT_LANE
            else describe_collective(side.process, entry.code)
        )
        for side, entry in entries
    ]
    lines = [f"The first collective {'that differs' if len(sent) > 1 else 'left unanswered'}: {'; '.join(sent)}."]
    went_on = (
        case.ranks_that("completed") or min(process.stream.tail.step for process in case.run.processes) > fork.step
    )
    if went_on and not case.is_fork_fatal:
        lines.append("The job went on, with the wrong data exchanged. Do not trust its results from that step on.")
    return lines


def fork_finding(case: Case, fork: Fork, summary: str, evidence: list[str], **details: Any) -> Finding:
    sites = [
        Site.of(f"where {rank_list(side.ranks)} went", side.action.site)
        for side in (fork.odd, fork.rest)
        if side.action
    ]
    if len(sites) == 2 and sites[0].frames == sites[1].frames:
        sites = [replace(sites[0], what="where the ranks parted")]
    action = fork.odd.action or fork.rest.action
    assert action is not None
    names = action.moment.process.names
    failure = next((failure for failure in case.failures if failure.symptom and not failure.follows_timeout), None)
    facts = {
        "symptom": case.collective_symptom if case.is_fork_fatal else None,
        "severity": "error" if case.is_fork_fatal else "warning",
        "confidence": "established" if fork.is_certain else "likely",
        "ranks": fork.odd.ranks,
        "step": fork.step,
        "sites": sites,
        "phase": action.moment.label,
        "model": names.model((action.module or names.module(action.moment.last_module)).model),
        "error": failure.headline if failure and case.is_fork_fatal else None,
        "wont_help": [LONGER_TIMEOUT] if case.is_fork_fatal else [],
    }
    return Finding(summary, evidence=[*evidence, *_what_followed(case, fork)], **{**facts, **details})
