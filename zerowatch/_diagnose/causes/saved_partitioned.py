"""Empty weights were written to a file.

Under ZeRO-3, `model.state_dict()` returns placeholders. `torch.save`, safetensors, `save_pretrained` and PEFT all
write them without complaint, and the job ends well. The loss shows when the file, a few kilobytes long, is loaded.
DeepSpeed's own checkpoints are not affected: they hold the shards.

**Fix.** On every rank, call `trainer.save_model()` or `engine.save_16bit_model()`, with
`stage3_gather_16bit_weights_on_model_save` on. Weights from a finished run can be recovered only from a DeepSpeed
checkpoint, with its `zero_to_fp32.py`.

In transformers 4, `save_pretrained(is_main_process=False)` still writes its empty `model.safetensors`. The main
process usually writes over it, so that is reported as `info`. Call it on the main process alone.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import SavedEmpty, loads_empty_weights
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._read.process import Process

_WRITERS = ("save_pretrained", "save_file", "save")
RECOVER_AND_GATHER = (
    "recover the weights from DeepSpeed's own checkpoint with zero_to_fp32.py; from now on save with "
    "trainer.save_model() or engine.save_16bit_model(), on every rank"
)


def _save_with(saver: str) -> str:
    return (
        f"call {saver} on every rank, with stage3_gather_16bit_weights_on_model_save on; or save inside "
        "GatheredParameters. What is already lost can come back only from a DeepSpeed checkpoint "
        "(zero_to_fp32.py)"
    )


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
        fix=_save_with(saver),
        wont_help=["ignore_mismatched_sizes=True when loading"],
    )


def _has_raised(process: Process, note: notes.EmptySave) -> bool:
    """zerowatch 0.1 noted a save before the call, so there the exception is the very next note."""
    errors = (error for error in process.pinned(notes.Error) if error.number == note.number + 1)
    return note.has_raised or any(error.through in _WRITERS for error in errors)


def _written(case: Case) -> list[Shared[notes.EmptySave]]:
    saves = case.shared(notes.EmptySave, lambda note: not note.has_raised)
    return [shared for shared in saves if not _has_raised(shared.process, shared.note)]


def refine(case: Case, failure: Failure, breach: SavedEmpty) -> Finding | None:
    if (failure.symptom == "empty-checkpoint" or loads_empty_weights(failure)) and (saves := _written(case)):
        return failure.add_facts(_finding(saves[-1]))
    note = breach.note
    is_its_save = note.event == failure.origin.event and failure.frames_in(*_WRITERS)
    # A writer takes empty tensors for views of one another. Any other error is the save's own.
    if is_its_save and failure.symptom != "empty-checkpoint":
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
            finding.severity = "info"
            finding.confidence = "possible"
            finding.evidence.append("It stays if it was written last, or if the real weights went into shards.")
            finding.fix = "check that file's size; get the state dict on every rank, and save on the main one alone"
        yield finding


CAUSE = Cause(
    "saved-partitioned",
    __doc__,
    symptoms=("empty-checkpoint",),
    law=Law.WHOLE_WEIGHTS,
    refines={SavedEmpty: refine},
    wording="shared? (tensors|memory)",
    survey=survey,
)
