"""What the findings about a divergence have in common."""

from __future__ import annotations

from dataclasses import replace

from zerowatch._diagnose.findings.finding import Detail, Finding, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.timeouts import group_of
from zerowatch._diagnose.model.ranks.divergence_kinds import Divergence
from zerowatch._diagnose.model.ranks.lanes import Entry
from zerowatch._diagnose.model.replay.actions import describe_collective
from zerowatch._format import layout
from zerowatch._read.names import expand
from zerowatch._read.process import Process

LONGER_TIMEOUT = "a longer timeout, or NCCL settings: the ranks would never meet"


def contrast(divergence: Divergence) -> str:
    odd = divergence.odd
    rest = divergence.rest
    return (
        f"At step {divergence.step} {rank_list(odd.ranks)} {odd.describe(rest)}, while {rank_list(rest.ranks)} "
        f"{rest.describe(odd)}."
    )


def describe_group(process: Process, lane: str | None) -> str:
    group = group_of(process, lane)
    if group is None:
        return "an unrecorded group"
    if group.owner:
        return "the default group" if group.owner == "default" else "DeepSpeed's group"
    return f"group {group.lane.partition('-')[0]} ({rank_list(expand(group.ranks))})"


def _describe_entry(entry: Entry, others: list[Entry]) -> str:
    if entry.lane == layout.GRADIENT_LANE:
        return f"the gradients of {entry.process.names.module(entry.code >> layout.INDEX_SHIFT)}"
    call = describe_collective(entry.process, entry.code)
    elsewhere = (other for other in others if other.lane not in (entry.lane, layout.GRADIENT_LANE))
    if any(describe_collective(other.process, other.code) == call for other in elsewhere):
        return f"{call} in {describe_group(entry.process, entry.lane)}"
    return call


def _what_followed(case: Case, divergence: Divergence) -> list[str]:
    entries = {rank_list(side.ranks): side.entry for side in divergence.sides[:6] if side.entry}
    sent = [f"{ranks}: {_describe_entry(entry, list(entries.values()))}" for ranks, entry in entries.items()]
    first = f"The first collective {'that differs' if len(sent) > 1 else 'left unanswered'}: {'; '.join(sent)}."
    is_told_by_calls = divergence.kind in ("modules", "backward", "subset", "data", "generation", "detached")
    lines = [Detail(first) if is_told_by_calls else first]
    last_step = min(process.stream.tail.step for process in case.run.processes)
    went_on = case.ranks_that("completed") or last_step > divergence.step
    if went_on and not case.is_divergence_fatal:
        lines.append("The job went on, with the wrong data exchanged. Do not trust its results from that step on.")
    return lines


def _sites(divergence: Divergence) -> list[Site]:
    sites = [
        Site.of(f"where {rank_list(side.ranks)} went", side.action.site)
        for side in (divergence.odd, divergence.rest)
        if side.action
    ]
    if len(sites) == 2 and sites[0].frames == sites[1].frames:
        return [replace(sites[0], label="where the ranks parted", through=None)]
    return sites


def divergence_finding(
    case: Case,
    divergence: Divergence,
    summary: str,
    evidence: list[str],
    fix: str,
    ranks: list[int] | None = None,
    sites: list[Site] | None = None,
) -> Finding:
    action = divergence.odd.action or divergence.rest.action
    assert action is not None
    names = action.moment.process.names
    failure = next((failure for failure in case.failures if failure.symptom and not failure.follows_timeout), None)
    is_fatal = case.is_divergence_fatal
    return Finding(
        summary,
        symptom=case.collective_symptom if is_fatal else None,
        severity="error" if is_fatal else "warning",
        confidence="established" if divergence.is_certain else "likely",
        ranks=ranks or divergence.odd.ranks,
        step=divergence.step,
        sites=sites or _sites(divergence),
        evidence=[*evidence, *_what_followed(case, divergence)],
        fix=fix,
        phase=action.moment.label,
        model=names.model((action.module or names.module(action.moment.last_module)).model),
        error=failure.headline if failure and is_fatal else None,
        wont_help=[LONGER_TIMEOUT] if is_fatal else [],
    )
