"""Finds the cause `checkpoint-incomplete` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import amount, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import checkpoint_incomplete as known


def _saved_apart(case: Case, failure: Failure) -> Finding | None:
    is_reading = failure.frames_in("load_checkpoint", "get_fp32_state_dict_from_zero_checkpoint")
    saves = [
        [note for note in process.notes(notes.Checkpoint) if note.action == "save"] for process in case.run.processes
    ]
    if not is_reading or not all(saves) or len({(own[-1].tag, len(own)) for own in saves}) > 1:
        return None
    folders, save = {own[-1].folder for own in saves}, saves[0][-1]
    if len(folders) == 1:
        return None
    return failure.finding(
        f"the ranks saved {save.tag} into {len(folders)} different folders",
        ranks=sorted(case.run.ranks),
        sites=[Site.of("the save", case.run.first.names.site(save.site)), failure.site("the load")],
        evidence=["Each rank writes only its own slice, so no folder has the whole checkpoint."],
        fix=known.ONE_FOLDER,
    )


def _only_the_model(failure: Failure) -> Finding | None:
    """Trainer raises this before it calls DeepSpeed, if the folder has no global_step folder in it."""
    in_trainer = failure.frames[-1] if failure.frames else None
    if not (in_trainer and in_trainer.function == "deepspeed_load_checkpoint" and in_trainer.raises):
        return None
    if failure.moment.phase("load") or any(note.action == "load" for note in failure.process.notes(notes.Checkpoint)):
        return None
    return failure.finding(
        "the folder to resume from holds no DeepSpeed checkpoint",
        sites=[failure.site("the load")],
        evidence=[
            "Trainer found no global_step folder in it. With save_only_model, or without DeepSpeed, none is saved."
        ],
        fix=known.SAVE_THE_STATE,
    )


def _lost_files(failure: Failure) -> Finding | None:
    load = failure.failed_load
    if load is None or load.tag is None:
        return None
    cut_short = [file for file in load.files if file.is_cut_short]
    if cut_short:
        summary = f"{cut_short[0].name} in the checkpoint {load.tag} is cut short"
        evidence = [f"It has {amount(cut_short[0].size)}, and lacks the index that ends such a file."]
    elif load.missing:
        is_absent = load.missing == [load.tag]
        summary = f"there is no checkpoint {load.tag}" if is_absent else f"the checkpoint {load.tag} lacks files"
        evidence = [f"On {failure.process.host}, this is missing: {some(load.missing)}."]
    else:
        return None
    return failure.finding(
        summary, sites=[failure.site("the load")], evidence=evidence, fix=known.resume_earlier(load.other_tags)
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.is_about_a_state_dict:  # so its files were read
        return None
    return _saved_apart(case, failure) or _only_the_model(failure) or _lost_files(failure)


RULE = Rule(known.CAUSE, explain=explain, precedence=2)
