"""What can be said when no rule knows the cause, and what the recording cannot show."""

from __future__ import annotations

from collections.abc import Collection

from zerowatch._diagnose.describe.libraries import describe_line, library_name, try_another_release
from zerowatch._diagnose.describe.unusual import describe_unusual
from zerowatch._diagnose.findings.candidates import best_fix, rank_candidates
from zerowatch._diagnose.findings.finding import Candidate, Detail, Finding
from zerowatch._diagnose.findings.wording import at, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure, headline
from zerowatch._format import notes
from zerowatch._known.advice import Advice, joined
from zerowatch._known.releases import VersionedFix
from zerowatch._known.symptom import KnownCause, Setting, Symptom
from zerowatch._known.symptoms import SYMPTOMS
from zerowatch._read.process import Process
from zerowatch._read.run import Run

_FULL = {
    "calls": "the table of collectives filled, so ranks are compared by operation, dtype and size, and not by weights",
    "models": "the table of models filled, so the modules of later models have no names",
    "sites": "the table of call sites filled, so lines that first ran later are not known",
    "names": "the table of names filled, so lines and phases that first ran later are not known",
    "patterns": "the history filled, so some later steps are known only while they are in the ring",
    "history": "the history filled, so some later steps are known only while they are in the ring",
    "pins": "the journal filled, so later notes are kept only while they are in the ring",
}


def _has_setting(failure: Failure, setting: Setting) -> bool:
    process = failure.process
    if setting == "peft":
        return "peft" in process.versions
    if setting == "called-by-accelerate":
        return any(frame.package in ("accelerate", "transformers") for frame in failure.frames)
    if setting == "no-launcher":
        return process.header.world == 1 and "LOCAL_RANK" not in process.header.environment
    zero = [engine.config.get("zero_optimization", {}) for engine in process.pinned(notes.Engine)]
    if setting == "stage-3":
        return not zero or any(section.get("stage") == 3 for section in zero)
    return not zero or any(section.get("zero_quantized_weights") for section in zero)


def _candidates(failure: Failure, symptom: Symptom, ruled_out: Collection[str]) -> list[Candidate]:
    """Advice must never contradict the recording."""
    versions = failure.process.versions

    def is_ruled_out(known: KnownCause) -> bool:
        releases = [*known.releases.fixed_in]
        if isinstance(known.fix, VersionedFix) and known.cause is None:
            releases.append(known.fix.release)
        if releases and versions and not any(release.library in versions for release in releases):
            return True
        return known.cause in ruled_out or bool(known.needs and not _has_setting(failure, known.needs))

    return rank_candidates(symptom, failure.error_text, versions, None if failure.process.damage else is_ruled_out)


def _circumstances(failure: Failure) -> list[str]:
    evidence: list[str] = []
    if len(failure.ranks) > 1:
        evidence.append(Detail(f"Rank {failure.process.rank} raised it first, by the hosts' clocks."))
    if (caller := failure.caller) and caller.library and not failure.is_in_autograd:
        evidence += describe_line(failure, caller)
    if failure.module:
        evidence.append(f"It happened inside the module {failure.module}.")
    on_line = [tensor for frame, tensor in failure.tensors() if tensor.on_line and frame is failure.frames[-1]]
    if on_line:
        shown = (f"{t.name} {t.shape} {t.dtype} on {t.device}" for t in on_line[:4])
        evidence.append(f"Tensors on the failing line: {'; '.join(shown)}.")
    if failure.note.earlier:
        evidence.append(f"It was raised while handling {headline(failure.note.earlier[-1])}")
    recent = [note for note in failure.swallowed(0) if note.step >= failure.origin.step - 1]
    if recent and all(recent[-1].message != earlier.message for earlier in failure.note.earlier):
        caught = recent[-1]
        evidence.append(
            f"Shortly before, at step {caught.step}{at(caught.site)}, another exception was raised and caught: "
            f"{headline(caught)}"
        )
    return evidence + describe_unusual(failure)


def _next_step(failure: Failure) -> Advice:
    caller = failure.caller
    if caller is None or caller.package is None or failure.is_in_autograd:
        return Advice(
            f"the cause is not known. Start from the {'line that raised' if failure.site().frames else 'traceback'}"
        )
    check = Advice(f"check what your code gave {library_name(caller.package)}, on your line above")
    return joined("; if that is sound, ", [check, try_another_release(caller.package, failure.process.versions)])


def describe_failure(case: Case, failure: Failure, ruled_out: Collection[str] = ()) -> Finding:
    """`ruled_out` are the codes of causes that the recording would have shown."""
    evidence = _circumstances(failure)
    if failure.symptom is None:
        return failure.finding(f"the job raised {failure.note.type}", evidence=evidence, fix=_next_step(failure))
    symptom = SYMPTOMS[failure.symptom]
    ranked = _candidates(failure, symptom, ruled_out)
    proof = (
        Detail("The recording proves none of its known causes.")
        if ranked
        else "The recording rules out its known causes."
    )
    finding = failure.finding(
        symptom.summary,
        confidence="possible",
        evidence=[*evidence, symptom.meaning, proof],
        fix=best_fix(ranked) if ranked else _next_step(failure),
        wont_help=list(symptom.wont_help),
    )
    finding.candidates = ranked
    return finding


def _gaps(process: Process) -> list[str]:
    gaps = [f"the recording is not whole ({problem})" for problem in process.damage]
    for probe in process.pinned(notes.Probe):
        if probe.problem:
            gaps.append(f"the {probe.name} probe was off ({probe.problem})")
    gaps += [_FULL[note.table] for note in process.pinned(notes.TableFull)]
    gaps += [_FULL[note.share] for note in process.pinned(notes.ShareFull) if note.share in _FULL]
    if process.is_lagging_copy and not process.is_running:
        gaps.append("this is a copy that may lack the last few seconds")
    return list(dict.fromkeys(gaps))


def describe_coverage(run: Run) -> list[str]:
    lines = ["this is the recording of a rehearsal, and not of a real job"] if run.first.header.is_rehearsal else []
    if run.missing:
        lines.append(f"no recording of {rank_list(run.missing)}: give explain the folders from every host")
    lines += [f"{folder} is too damaged to read" for folder in run.unreadable[:5]]
    damaged = [launcher for launcher in run.launchers if launcher.damage]
    for launcher in damaged[:5]:
        lines.append(f"the launcher's recording on {launcher.host} is not whole ({launcher.damage[0]})")
    ranks_by_gap: dict[str, list[int]] = {}
    for process in run.processes:
        for gap in _gaps(process):
            ranks_by_gap.setdefault(gap, []).append(process.rank)
    return lines + [f"{rank_list(ranks)}: {gap}" for gap, ranks in list(ranks_by_gap.items())[:10]]


def _could_miss_an_engine(process: Process) -> bool:
    probe = process.probe("engine")
    return bool(process.damage or (probe and probe.problem))


def describe_other_setup(case: Case) -> list[Finding]:
    """Says so if the job got under way, and not with ZeRO-3."""
    processes = case.run.processes
    stages = {note.stage for process in processes for note in process.pinned(notes.Engine)}
    if 3 in stages or case.ranks_with(notes.Register):
        return []
    if not stages:
        is_under_way = case.ranks_that("completed") or case.run.first.pinned(notes.Trainer)
        if not is_under_way or any(map(_could_miss_an_engine, processes)):
            return []
    what = f"DeepSpeed ran ZeRO stage {max(stages)}" if stages else "no DeepSpeed engine was built"
    evidence = ["The recording has trainer facts, collectives and exceptions, but no module traces."]
    return [Finding(f"no ZeRO-3 here: {what}", severity="info", evidence=evidence)]
