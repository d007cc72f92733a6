"""Finds the cause `saved-partitioned` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import saved_partitioned as known


def _finding(shared: Shared[notes.EmptySave]) -> Finding:
    note = shared.note
    saver = "trainer.save_model()" if shared.process.last(notes.Trainer) else "engine.save_16bit_model(folder)"
    return Finding(
        f"empty weights were saved to {note.path}" if note.path else "empty weights were saved",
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


def explain(case: Case, failure: Failure) -> Finding | None:
    saves = case.shared(notes.EmptySave)
    is_while_saving = any(
        note.event == failure.origin.event for note in failure.process.pinned(notes.EmptySave)
    ) and failure.frames_in("save_pretrained", "save_file", "save")
    if saves and (failure.symptom == "empty-checkpoint" or is_while_saving):
        return failure.add_facts(_finding(saves[-1]))
    return None


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared(notes.EmptySave)[:3]:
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
