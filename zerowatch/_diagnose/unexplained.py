"""What can be said when no rule knows the cause, and what the recording cannot show."""

from __future__ import annotations

import os

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure, headline
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.leads import best_fix, rank_leads
from zerowatch._diagnose.wording import at, rank_list
from zerowatch._recording.process import NEVER_ATTACHED
from zerowatch._recording.run import Run
from zerowatch._symptoms import SYMPTOMS

_FULL = {
    "calls": "the table of collectives filled, so ranks are compared by operation, dtype and size, and not by weights",
    "models": "the table of models filled, so the modules of later models have no names",
    "sites": "the table of call sites filled, so lines that first ran later are not known",
    "names": "the table of names filled, so lines and phases that first ran later are not known",
    "patterns": "the history filled, so some later steps are known only while they are in the ring",
    "history": "the history filled, so some later steps are known only while they are in the ring",
    "pins": "the journal filled, so later notes are kept only while they are in the ring",
}


def describe_failure(failure: Failure) -> Finding:
    evidence = []
    if len(failure.ranks) > 1:
        evidence.append(f"Rank {failure.process.rank} raised it first, by the hosts' clocks.")
    if failure.frames and "library" in (frame := failure.frames[-1]):
        evidence.append(
            f"It was raised in {frame['library']}, {frame['name']} ({os.path.basename(frame['file'])}:{frame['line']})."
        )
    if failure.module:
        evidence.append(f"The innermost module at work was {failure.module}.")
    on_line = [tensor for frame, tensor in failure.tensors() if tensor["on_line"] and frame is failure.frames[-1]]
    if on_line:
        shown = (f"{t['name']} {t['shape']} {t['dtype']} on {t['device']}" for t in on_line[:4])
        evidence.append(f"Tensors on the failing line: {'; '.join(shown)}.")
    evidence += [f"It was raised while handling {headline(earlier)}" for earlier in failure.note["earlier"][-1:]]
    recent = [note for note in failure.swallowed(0) if note["step"] >= failure.origin["step"] - 1][-1:]
    evidence += [
        f"Shortly before, at step {note['step']}{at(note['site'])}, another exception was raised and caught: "
        f"{headline(note)}"
        for note in recent
        if all(note["message"] != earlier["message"] for earlier in failure.note["earlier"])
    ]
    if failure.symptom is None:
        evidence.append("It matches no failure that zerowatch knows.")
        return failure.finding(
            f"the job raised {failure.note['type']}",
            evidence=evidence,
            fix=f"start from the {'line above' if failure.site().frames else 'traceback'}; the cause is not known",
        )
    symptom = SYMPTOMS[failure.symptom]
    ranked = rank_leads(symptom, failure.sighting, failure.process.versions)
    evidence += [symptom.meaning, "The recording proves none of its known causes."]
    return failure.finding(
        symptom.summary,
        confidence="possible",
        evidence=evidence,
        candidates=[entry.as_json() for entry in ranked],
        fix=best_fix(ranked),
        wont_help=list(symptom.wont_help),
    )


def describe_coverage(run: Run) -> list[str]:
    notes = []
    if run.missing:
        notes.append(f"no recording of {rank_list(run.missing)}: give explain the folders from every host")
    notes += [f"{folder} is too damaged to read" for folder in run.unreadable[:5]]
    notes += [f"the launcher's recording on {p.host} is not whole ({p.damage[0]})" for p in run.launchers if p.damage][
        :5
    ]
    ranks_by_problem: dict[str, list[int]] = {}
    for process in run.processes:
        problems = [f"the recording is not whole ({problem})" for problem in process.damage]
        problems += [
            f"the {note['name']} probe was off ({note['problem']})"
            for note in process.pinned("probe")
            if note["problem"]
        ]
        problems += [_FULL[note["table"]] for note in process.pinned("table-full")]
        problems += [_FULL[note["share"]] for note in process.pinned("share-full") if note["share"] in _FULL]
        if process.is_lagging_copy and not process.is_running:
            problems.append("this is a copy that may lack the last few seconds")
        for problem in dict.fromkeys(problems):
            ranks_by_problem.setdefault(problem, []).append(process.rank)
    notes += [f"{rank_list(ranks)}: {problem}" for problem, ranks in list(ranks_by_problem.items())[:10]]
    return notes


def describe_other_setup(case: Case) -> list[Finding]:
    """Says so if the job got under way, and not with ZeRO-3."""
    processes = case.run.processes
    stages = {note["stage"] for process in processes for note in process.pinned("engine")}
    is_under_way = stages or case.ranks_that("completed") or case.run.first.pinned("trainer")
    # Without an engine's note, only a whole recording shows that there was none.
    is_blind = any(p.damage or p.probe_problem("engine") not in (None, NEVER_ATTACHED) for p in processes)
    if (
        (is_blind and not stages)
        or 3 in stages
        or not is_under_way
        or any(process.pinned("register") for process in processes)
    ):
        return []
    what = f"DeepSpeed ran ZeRO stage {max(stages)}" if stages else "no DeepSpeed engine was built"
    evidence = ["The recording has trainer facts, collectives and exceptions, but no module traces."]
    return [Finding(f"no ZeRO-3 here: {what}", severity="info", evidence=evidence)]
