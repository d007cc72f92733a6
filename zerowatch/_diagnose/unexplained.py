"""What can be said when no rule knows the cause, and what the recording cannot show."""

from __future__ import annotations

import os

from zerowatch._diagnose.failure import Failure, headline
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.wording import rank_list
from zerowatch._recording.run import Run
from zerowatch._symptoms import SYMPTOMS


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
    if failure.symptom is None:
        evidence.append("It matches no failure that zerowatch knows.")
        return failure.finding(
            f"the job raised {failure.note['type']}",
            evidence=evidence,
            fix="start from the line above; the cause is not known",
        )
    symptom = SYMPTOMS[failure.symptom]
    evidence += [symptom.meaning, "The recording does not show which of its known causes this is."]
    return failure.finding(
        symptom.summary, confidence="possible", evidence=evidence, fix=symptom.fix, wont_help=list(symptom.wont_help)
    )


def describe_coverage(run: Run) -> list[str]:
    notes = []
    if run.missing:
        notes.append(f"no recording of {rank_list(run.missing)}: give explain the folders from every host")
    notes += [f"{folder} is too damaged to read" for folder in run.unreadable[:5]]
    ranks_by_problem: dict[str, list[int]] = {}
    for process in run.processes:
        problems = [f"the recording is not whole ({problem})" for problem in process.damage]
        problems += [
            f"the {note['name']} probe was off ({note['problem']})"
            for note in process.pinned("probe")
            if note["problem"]
        ]
        for problem in problems:
            ranks_by_problem.setdefault(problem, []).append(process.rank)
    notes += [f"{rank_list(ranks)}: {problem}" for problem, ranks in list(ranks_by_problem.items())[:10]]
    stages = {note["stage"] for process in run.processes for note in process.pinned("engine")}
    if 3 not in stages and not any(process.pinned("register") for process in run.processes):
        what = f"DeepSpeed ran ZeRO stage {max(stages)}" if stages else "no DeepSpeed engine was built"
        notes.append(f"no ZeRO-3 here: {what}, so the recording has trainer facts and exceptions but no module traces")
    return notes
