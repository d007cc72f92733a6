"""Finds the cause `loaded-whole` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import amount, counted
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.resources.exhaustion import Exhaustion
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import loaded_whole as known
from zerowatch._read.process import Process

_LEAST_BYTES = 100 << 20


def _finding(case: Case, process: Process, build: notes.Build) -> Finding:
    loads = [note for note in process.pinned(notes.Pretrained) if note.whole_bytes and note.number < build.number]
    load = max(loads, key=lambda note: note.whole_bytes, default=None)
    world, names = case.run.world, process.names
    on_host = sum(other.host == process.host for other in case.run.processes)
    sites = [Site.of("where the engine was built", names.site(build.site))]
    if load:
        sites.insert(0, Site.of("where it was loaded", names.site(load.site)))
    return Finding(
        "every rank held the whole model, since it was not made under zero.Init",
        severity="info",
        ranks=case.ranks_with(notes.Build, lambda note: note.whole_bytes >= _LEAST_BYTES),
        model=build.class_,
        sites=sites,
        evidence=[
            f"Its weights take {amount(build.whole_bytes)} on each rank, and so {amount(on_host * build.whole_bytes)} "
            f"for the {counted(on_host, 'rank')} of {process.host}."
        ],
        fix=f"{known.FROM_PRETRAINED if load else known.OWN_MODEL}; that frees "
        f"{amount(build.whole_bytes * (world - 1) / world)} on each rank while it starts",
    )


def _whole_build(case: Case, process: Process) -> notes.Build | None:
    if case.run.world == 1:
        return None
    builds = (note for note in process.pinned(notes.Build) if note.whole_bytes >= _LEAST_BYTES and note.is_stage_3)
    return max(builds, key=lambda note: note.whole_bytes, default=None)


def survey(case: Case) -> Iterator[Finding]:
    if build := _whole_build(case, case.run.first):
        yield _finding(case, case.run.first, build)


def _while_loading(case: Case, exhaustion: Exhaustion) -> Finding | None:
    failure = exhaustion.failure
    if not failure.frames_in("from_pretrained") or failure.process.pinned(notes.Partitioned) or case.run.world == 1:
        return None
    return failure.finding(
        f"{exhaustion.pool} memory ran out while the whole model was loaded, without zero.Init",
        confidence="likely",
        sites=[failure.site("the load")],
        evidence=["No weight had been partitioned, so each rank was loading all of them.", *exhaustion.facts()],
        fix=f"under ZeRO-3, {known.FROM_PRETRAINED}",
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    exhaustion = Exhaustion.of(failure)
    if exhaustion is None or exhaustion.is_crowded_out or exhaustion.is_pinning:
        return None
    build = _whole_build(case, failure.process)
    is_partitioning = failure.frames_in("_configure_distributed_model", "_convert_to_zero_parameters")
    if build is None or not is_partitioning:
        return _while_loading(case, exhaustion)
    finding = _finding(case, failure.process, build)
    finding.severity = "error"
    finding.evidence += exhaustion.facts()
    return failure.add_facts(finding)


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=4, evidence="own")
