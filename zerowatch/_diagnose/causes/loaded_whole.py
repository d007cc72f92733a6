"""Every rank held the whole model before it was partitioned.

Outside `zero.Init`, each rank builds or loads all the weights, and the engine partitions them only afterwards. Eight
ranks on a host then need eight copies. `from_pretrained` uses `zero.Init` only if the ZeRO-3 configuration exists by
then. It is `info` from 100 MiB on, and an error if memory runs out there.

**Fix.** Create `TrainingArguments` or `HfDeepSpeedConfig` before the model.
Build a model of your own under `deepspeed.zero.Init()`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import amount, counted
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.resources.exhaustion import Exhaustion
from zerowatch._format import notes
from zerowatch._read.process import Process

_LEAST_BYTES = 100 << 20
FROM_PRETRAINED = (
    "create TrainingArguments (or HfDeepSpeedConfig) before from_pretrained, so that it loads under zero.Init"
)
_OWN_MODEL = "build the model under deepspeed.zero.Init(config_dict_or_path=config)"


def _finding(case: Case, process: Process, build: notes.Build) -> Finding:
    loads = [note for note in process.pinned(notes.Pretrained) if note.whole_bytes and note.number < build.number]
    load = max(loads, key=lambda note: note.whole_bytes, default=None)
    world = case.run.world
    names = process.names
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
        fix=f"{FROM_PRETRAINED if load else _OWN_MODEL}; that frees "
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
        start=Start(0, ""),
        sites=[failure.site("the load")],
        evidence=["No weight had been partitioned, so each rank was loading all of them.", *exhaustion.facts()],
        fix=f"under ZeRO-3, {FROM_PRETRAINED}",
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
    finding.start = Start(build.event, "the whole model is given to DeepSpeed")
    finding.evidence += exhaustion.facts()
    return failure.add_facts(finding)


CAUSE = Cause("loaded-whole", __doc__, explain=explain, survey=survey, evidence="own", needs_real_job=True)
