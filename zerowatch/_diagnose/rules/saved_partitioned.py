"""Finds the cause `saved-partitioned` in a recording."""

from __future__ import annotations

import re
from collections.abc import Iterator

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import saved_partitioned as known
from zerowatch._read.process import Process

_WRITERS = ("save_pretrained", "save_file", "save")


def _finding(shared: Shared[notes.EmptySave]) -> Finding:
    note = shared.note
    saver = "trainer.save_model()" if shared.process.last(notes.Trainer) else "engine.save_16bit_model(folder)"
    summary = "empty weights were about to be saved" if note.is_forestalled else "empty weights were saved"
    return Finding(
        f"{summary} to {note.path}" if note.path else summary,
        ranks=shared.ranks,
        step=note.step,
        parameters=note.names,
        modules=list(dict.fromkeys(name.rpartition(".")[0] for name in note.names)),
        sites=[Site.of("the save", shared.process.names.site(note.site))],
        evidence=[
            f"{note.how} was given {note.tensors} tensors, and {note.empty} were placeholders of "
            f"partitioned weights: {some(note.names, 2)}."
        ],
        fix=known.save_with(saver),
        wont_help=["ignore_mismatched_sizes=True when loading"],
    )


def _has_raised(process: Process, note: notes.EmptySave) -> bool:
    """zerowatch 0.1 noted a save before the call, so there the exception is the very next note."""
    errors = (error for error in process.pinned(notes.Error) if error.number == note.number + 1)
    return note.has_raised or any(error.through in _WRITERS for error in errors)


def _written(case: Case) -> list[Shared[notes.EmptySave]]:
    saves = case.shared(notes.EmptySave, lambda note: not note.has_raised)
    return [shared for shared in saves if not _has_raised(shared.process, shared.note)]


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.symptom == "empty-checkpoint" and (saves := _written(case)):
        return failure.add_facts(_finding(saves[-1]))
    note = failure.process.last(notes.EmptySave)
    is_its_save = note and note.event == failure.origin.event and failure.frames_in(*_WRITERS)
    # A writer takes empty tensors for views of one another. Any other error is the save's own.
    if note and is_its_save and re.search("shared? (tensors|memory)", failure.message):
        finding = _finding(Shared(failure.process, note, failure.ranks))
        finding.summary = "a save failed, because it was given empty weights"
        return failure.add_facts(finding)
    return None


def survey(case: Case) -> Iterator[Finding]:
    for shared in _written(case)[:3]:
        finding = _finding(shared)
        finding.severity = "warning"
        if shared.note.beside_main:
            file = shared.note.path or "file"
            finding.summary = f"{rank_list(shared.ranks)} wrote an empty {file} beside the main process"
            finding.severity, finding.confidence = "info", "possible"
            finding.evidence.append("It stays if it was written last, or if the real weights went into shards.")
            finding.fix = known.SAVE_ON_MAIN_ALONE
        yield finding


RULE = Rule(known.CAUSE, explain=explain, survey=survey)
