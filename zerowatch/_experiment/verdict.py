"""What a rehearsal says of the real job. A limit of the rehearsal is never the job's fault."""

from __future__ import annotations

import linecache
import re
from dataclasses import dataclass, field
from pathlib import Path

from zerowatch._compare.faults import Fault, faults_of, of_failure
from zerowatch._diagnose.causes import saved_partitioned, short_accumulation_window, shows_in_miniature
from zerowatch._diagnose.diagnose import diagnose_case
from zerowatch._diagnose.findings.finding import Diagnosis, Finding
from zerowatch._diagnose.findings.shortening import shorten
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.resources.exhaustion import Exhaustion
from zerowatch._errors import UnreadableInput
from zerowatch._experiment.running import Rehearsal
from zerowatch._format import layout, notes
from zerowatch._known.differences import REFERENCES, Comparison, comparisons
from zerowatch._known.schedule import Schedule
from zerowatch._known.warnings import short_accumulation_window as short_window
from zerowatch._read.run import find_runs

_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "PackageNotFoundError")
_NEEDS_A_GPU = re.compile(
    r"(?i)not compiled with CUDA|no NVIDIA driver|no CUDA|CUDA (is )?not available|libcud|requires? .{0,20}(GPU|CUDA)"
    r"|(GPU|CUDA) is (required|needed)|assert.*cuda\.|'CPU' backend|not implemented for|active drivers"
    r"|Error building extension|must be (a )?CUDA|ATen_cuda|flash.?att"
)
_NEEDS_THE_NETWORK = re.compile(
    r"Connection\w*Error|ConnectError|OfflineMode|[Oo]ffline mode|Network is unreachable|name resolution|URLError"
    r"|gaierror|couldn't connect|Couldn't reach|LocalEntryNotFound"
)
_REFUSED_BY_THE_SANDBOX = re.compile(
    r"Read-only file system|Value too large for defined|cross-device link|No space left|PermissionError"
    r"|FileNotFoundError.*'/(dev|run)/|KeyError: '(SLURM|OMPI|PMI)_"
)
_ABOUT_SIZES = re.compile(
    r"(?i)IndexError|\b(shapes?|sizes?|length|dimensions?)\b|numbers? of (rows|samples)|Target modules|empty parameter"
)
_OF_A_STAND_IN = re.compile(r"\b(_LLM|_Options|_Event|_FirstRows|_Batches|MagicMock|VLLMClient)\b")
_STAGES: dict[str, str] = {
    "steps": "the first steps",
    "generation": "generation",
    "evaluation": "evaluation",
    "checkpoint": "a checkpoint",
    "epoch": "an epoch's end",
    "save": "the final save",
    "end": "the rest of the script",
    "load": "a load of the saved model",
    "resume": "a resume",
}

_STAGES_OF_PHASES = {"evaluate": ["evaluation"], "generate": ["generation"], "save": ["checkpoint", "save"]}


@dataclass
class Verdict:
    diagnosis: Diagnosis
    limit: str | None  # why it could not rehearse all of the job
    comparisons: list[Comparison] = field(default_factory=list)
    faults: dict[Fault, Finding] = field(default_factory=dict)  # errors first
    has_zero3: bool = False
    needs: list[list[str]] = field(
        default_factory=list
    )  # a later run meets those faults only if it examines one of each


def stage_name(stage: str) -> str:
    return _STAGES[stage]


def _limit_of(failure: Failure, rehearsal: Rehearsal, finding: Finding | None) -> str | None:
    where = failure.site().frames
    error = f"{failure.headline}" + (f" (at {Path(where[0].file).name}:{where[0].line})" if where else "")
    text = " ".join(f"{each.type}: {each.message}" for each in (failure.note, *failure.note.earlier))
    if where and failure.note.type == "AssertionError":
        text += linecache.getline(where[0].file, where[0].line)
    if any(each.type in _IMPORT_ERRORS for each in (failure.note, *failure.note.earlier)):
        return f"the job imports something that cannot be imported here: {error}"
    if _NEEDS_A_GPU.search(text):
        return f"the job needs a GPU at a point that has no stand-in: {error}"
    if _NEEDS_THE_NETWORK.search(text):
        return f"the job needs the network, which a rehearsal does not have. Fetch that beforehand: {error}"
    if _REFUSED_BY_THE_SANDBOX.search(text):
        return (
            f"the sandbox may be the reason, since it hides /dev, /run, the scheduler, and other users' rights: {error}"
        )
    if _OF_A_STAND_IN.search(text) or (failure.caller and failure.caller.library.endswith("vllm_client")):
        return f"the job asks more of a stand-in than it can do: {error}"
    if Exhaustion.of(failure):
        return f"this machine's memory ran out: {error}"
    if _may_come_of_shrinking(failure, rehearsal, finding):
        return f"this may come of the smaller model or the fewer rows: {error}"
    return None


def _has_other_sizes(rehearsal: Rehearsal) -> bool:
    return any(report.facts.get("changes_sizes") for report in rehearsal.of_kind("skipped"))


def _may_come_of_shrinking(failure: Failure, rehearsal: Rehearsal, finding: Finding | None) -> bool:
    is_miniature = bool(rehearsal.of_kind("model"))
    if finding is not None and finding.cause not in (None, "rank-raised"):
        return is_miniature and finding.cause == "checkpoint-mismatch" and not failure.moment.phase("load")
    library = failure.caller.library if failure.caller else ""
    is_in_a_model = ".modeling_" in library.replace("modeling_utils", "")
    # An error of DeepSpeed's own about sizes is about shards, which a miniature has as the real model does.
    is_about_sizes = _ABOUT_SIZES.search(failure.headline) and not library.startswith("deepspeed")
    return bool((is_miniature and is_in_a_model) or (is_about_sizes and (is_miniature or _has_other_sizes(rehearsal))))


def _in_real_steps(finding: Finding, rehearsal: Rehearsal, diagnosis: Diagnosis) -> None:
    schedules = rehearsal.of_kind("schedule")
    if not schedules or finding.step is None:
        return
    real = Schedule(**schedules[0].facts["real"])
    small = Schedule(**schedules[0].facts["small"])
    ranks = rehearsal.of_kind("launch")[0].facts["ranks"]
    if finding.cause == short_accumulation_window.CAUSE.code and real.batches:
        versions = (
            {name: version for name, version in diagnosis.run.versions.items() if version} if diagnosis.run else {}
        )
        finding.fix = short_window.fix(versions, real.accumulation, real.batches)
        finding.evidence.append(f"The real epoch has {real.batches:,} batches, in windows of {real.accumulation}.")
        if _has_other_sizes(rehearsal):
            finding.confidence = "possible"
            finding.evidence.append("That number is an estimate, since only a sample of the rows was filtered.")
    if landmark := real.real_step(finding.step, small):
        step, when = landmark
        sentence = f"In the real job, on {ranks} ranks, this comes after step {step}, {when}."
        finding.evidence.insert(0, f"{sentence} In the rehearsal, whose figures follow, that is step {finding.step}.")
        finding.step = step
        finding.logged_step = None


def _limit_of_trial(
    rehearsal: Rehearsal, case: Case, findings: list[Finding], is_resume: bool, real: Fault | None
) -> str | None:
    for report in rehearsal.of_kind("limit"):
        return report.text
    for failure in case.own_failures:
        if of_failure(failure) == real:
            continue
        finding = next((each for each in findings if each.error == failure.headline), None)
        if limit := _limit_of(failure, rehearsal, finding):
            return limit
        if is_resume and not failure.moment.phase("train"):
            return f"the script could not be run a second time, to resume: {failure.headline}"
    if case.killed:
        return f"a rank {case.endings[case.killed[0]].description}, which may be for lack of memory here"
    return None


def _judge_trial(rehearsal: Rehearsal, folder: Path, is_resume: bool, real: Fault | None) -> Verdict:
    run = find_runs([folder])[-1]
    summed = Path(rehearsal.plan.scratch, "summed-fingerprints")
    if summed.exists() and not is_resume:
        summed.rename(str(run.first.folder / layout.FINGERPRINTS_FILE))
    case = Case(run)
    diagnosis = diagnose_case(case)
    findings = [each for each in diagnosis.findings if shows_in_miniature(each.cause)]
    limit = _limit_of_trial(rehearsal, case, findings, is_resume, real)
    if limit or rehearsal.code is None:
        findings = [each for each in findings if each.severity != "error" and each.law and not each.provisional]
    for finding in findings:
        finding.hosts = []
        finding.devices = []
        if is_resume:
            finding.evidence.insert(0, "This came when the job was resumed from its first checkpoint.")
        else:
            _in_real_steps(finding, rehearsal, diagnosis)
    diagnosis.findings = findings
    del diagnosis.notes[0]  # that it is a rehearsal's
    has_zero3 = any(engine.stage == 3 for engine in run.first.pinned(notes.Engine))
    return Verdict(diagnosis, limit, list(comparisons(run.fingerprints)), faults_of(case, findings), has_zero3)


def _unloadable(rehearsal: Rehearsal) -> list[Finding]:
    return [
        Finding(
            "the model that the job saves cannot be loaded whole",
            severity="warning",
            confidence="likely",
            evidence=[f"In {report.facts['folder']}, {shorten(report.text)}."],
            fix="call trainer.save_model() on every rank, with stage3_gather_16bit_weights_on_model_save on",
        )
        for report in rehearsal.of_kind("unloadable")
    ]


def _never_began(rehearsal: Rehearsal) -> str:
    with rehearsal.plan.log.open("rb") as log:
        log.seek(max(0, rehearsal.plan.log.stat().st_size - 2000))
        lines = log.read().decode(errors="replace").strip().splitlines()
    last = f" Its last line: {shorten(lines[-1])}" if lines else ""
    return (
        "the command started no rank through torchrun, accelerate or deepspeed, in a Python that has zerowatch "
        f"installed.{last}"
    )


def _scope(rehearsal: Rehearsal, diagnosis: Diagnosis) -> None:
    reached = {report.text for report in rehearsal.of_kind("stage")}
    has_ended = any(report.text == "job" and not report.facts["code"] for report in rehearsal.of_kind("trial-end"))
    if has_ended and not any(report.facts.get("ends") for report in rehearsal.of_kind("skipped")):
        reached.add("end")
    diagnosis.examined = [name for stage, name in _STAGES.items() if stage in reached]
    always = ["memory", "speed", "other rows", "more than two ranks"]
    if not rehearsal.plan.is_full_size:
        always += ["NCCL", "errors between two devices", "the real weights"]
    diagnosis.not_examined = [", ".join(always), *(report.text for report in rehearsal.of_kind("skipped"))]


def _scope_of_comparisons(rehearsal: Rehearsal, verdict: Verdict) -> None:
    diagnosis = verdict.diagnosis
    reasons = {report.text: report.facts["why"] for report in rehearsal.of_kind("not-compared")}
    if not verdict.comparisons:
        why = reasons.get("base") or ("no step was taken in them" if rehearsal.of_kind("reference") else None)
        diagnosis.not_examined.append(f"reference runs ({why})" if why else "reference runs")
        return
    made = {comparison.reference: comparison for comparison in verdict.comparisons}
    for reference, name in REFERENCES.items():
        comparison = made.get(reference)
        if comparison and comparison.moment:
            break
        why = reasons.get(reference) or (comparison.why_not if comparison else "that run left nothing to compare")
        if why:
            diagnosis.not_examined.append(f"comparing {name} ({why})")
        else:
            diagnosis.examined.append(f"comparing {name}")
    diagnosis.not_examined.append("dropout and the job's own precision in the comparisons, which ran in float32")


def _needs(rehearsal: Rehearsal, verdict: Verdict) -> list[list[str]]:
    stages = [[report.text] for report in rehearsal.of_kind("stage")]
    stages += [["resume"] for report in rehearsal.of_kind("trial") if report.text == "resume"]
    stages += [
        _STAGES_OF_PHASES[phase] for fault in verdict.faults for phase in fault.phases if phase in _STAGES_OF_PHASES
    ]
    differences = [[f"comparing {REFERENCES[each.reference]}"] for each in verdict.comparisons if each.moment]
    return [[_STAGES[stage] for stage in either] for either in stages] + differences


def left_out(needs: list[list[str]], verdict: Verdict) -> str | None:
    return next((either[0] for either in needs if set(either).isdisjoint(verdict.diagnosis.examined)), None)


def _judge_trials(rehearsal: Rehearsal, real: Fault | None) -> Verdict | None:
    verdict = None
    for trial in (report for report in rehearsal.reports if report.kind == "trial"):
        try:
            later = _judge_trial(
                rehearsal, rehearsal.plan.folder("recordings") / trial.facts["name"], trial.text == "resume", real
            )
        except UnreadableInput:  # it was stopped before a rank began
            continue
        if verdict is None:
            verdict = later
            continue
        known = {finding.cause for finding in verdict.diagnosis.findings}
        verdict.diagnosis.findings += [
            each for each in later.diagnosis.findings if each.cause not in known or not each.cause
        ]
        verdict.faults = later.faults | verdict.faults
        verdict.diagnosis.outcome = later.diagnosis.outcome
        verdict.limit = verdict.limit or later.limit
    return verdict


def judge(rehearsal: Rehearsal, minutes: float, real: Fault | None = None) -> Verdict:
    """`real` is known to happen at full size too, so it is no limit of the rehearsal."""
    verdict = _judge_trials(rehearsal, real)
    if verdict is None:
        limit = next((report.text for report in rehearsal.of_kind("limit")), None)
        verdict = Verdict(Diagnosis("unknown", []), limit or _never_began(rehearsal))
    elif rehearsal.code and all(not report.facts["code"] for report in rehearsal.reports if report.kind == "trial-end"):
        verdict.diagnosis.notes.append(f"after its ranks had finished, the command exited with code {rehearsal.code}")
    if rehearsal.code is None:
        verdict.limit = f"it did not end within {minutes:g} minutes, which --minutes raises"
    if not any(finding.cause == saved_partitioned.CAUSE.code for finding in verdict.diagnosis.findings):
        for finding in _unloadable(rehearsal):
            verdict.diagnosis.findings.append(finding)
            verdict.faults[Fault("a saved model that cannot be loaded", phases=("save",))] = finding
    verdict.faults = dict(sorted(verdict.faults.items(), key=lambda pair: pair[1].severity != "error"))
    _scope(rehearsal, verdict.diagnosis)
    _scope_of_comparisons(rehearsal, verdict)
    verdict.needs = _needs(rehearsal, verdict)
    return verdict
