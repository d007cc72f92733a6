"""A checkpoint lacks a file, or has one that was cut short.

A ZeRO-3 checkpoint is two files for each rank. A job that is stopped while it saves, a disk that fills, and a copy
that takes only one host's files all leave it incomplete. So do ranks that each choose a folder of
their own, and Trainer's `save_only_model`.

**Fix.** Resume from an earlier checkpoint. Keep at least two, on storage that every host can read.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import amount, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_checkpoint import LostFiles, OnlyTheModel, SavedApart
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure

RESTORE = "resume from an earlier checkpoint; or restore the files, from every host that saved some"
COPY_AGAIN = "copy or download it again; or rebuild the weights from a DeepSpeed checkpoint, with its zero_to_fp32.py"
_SAVE_THE_STATE = (
    "check the path; to resume, save with save_only_model=False; from this folder, load the weights with "
    "from_pretrained and start anew"
)


def _resume_earlier(other_tags: list[str]) -> str:
    if other_tags:
        return f"resume from {other_tags[0]}, the newest of the other checkpoints; or restore the damaged files"
    return "restore its files, from the hosts that saved them if storage is not shared; no other checkpoint is there"


def _saved_apart(case: Case, failure: Failure, breach: SavedApart) -> Finding:
    save = breach.save
    return failure.finding(
        f"the ranks saved {save.tag} into {breach.folders} different folders",
        ranks=sorted(case.run.ranks),
        sites=[Site.of("the save", case.run.first.names.site(save.site)), failure.site("the load")],
        evidence=["Each rank writes only its own slice, so no folder has the whole checkpoint."],
        fix="give every rank the same folder: if its name comes from the time or a random id, broadcast rank 0's",
    )


def _only_the_model(case: Case, failure: Failure, breach: OnlyTheModel) -> Finding:
    return failure.finding(
        "the folder to resume from holds no DeepSpeed checkpoint",
        sites=[failure.site("the load")],
        evidence=[
            "Trainer found no global_step folder in it. With save_only_model, or without DeepSpeed, none is saved."
        ],
        fix=_SAVE_THE_STATE,
    )


def _lost_files(case: Case, failure: Failure, breach: LostFiles) -> Finding:
    load = breach.load
    cut_short = [file for file in load.files if file.is_cut_short]
    if cut_short:
        summary = f"{cut_short[0].name} in the checkpoint {load.tag} is cut short"
        evidence = [f"It stops after {amount(cut_short[0].size)}, before the index that torch.save writes last."]
    else:
        is_absent = load.missing == [load.tag]
        summary = f"there is no checkpoint {load.tag}" if is_absent else f"the checkpoint {load.tag} lacks files"
        evidence = [f"On {failure.process.host}, this is missing: {some(load.missing)}."]
    return failure.finding(
        summary, sites=[failure.site("the load")], evidence=evidence, fix=_resume_earlier(load.other_tags)
    )


CAUSE = Cause(
    "checkpoint-incomplete",
    __doc__,
    symptoms=("resume-failure",),
    law=Law.WHOLE_CHECKPOINT,
    refines={SavedApart: _saved_apart, OnlyTheModel: _only_the_model, LostFiles: _lost_files},
    is_fixed_in_code=False,
)
