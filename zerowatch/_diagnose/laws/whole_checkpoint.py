"""What is loaded is what was saved."""

from __future__ import annotations

from dataclasses import dataclass

from zerowatch._diagnose.laws.law import Breach, Held, Law, Unknown, Verdict
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._format.parts import StateDifference

_READS_CONTENTS = ("load_state_dict", "_rigid_load_state_dict", "load_module_state_dict")


@dataclass
class _Breach(Breach):
    LAW = Law.WHOLE_CHECKPOINT


@dataclass
class SavedApart(_Breach):
    save: notes.Checkpoint
    folders: int


@dataclass
class OnlyTheModel(_Breach):
    pass


@dataclass
class LostFiles(_Breach):
    load: notes.Checkpoint


@dataclass
class OtherWorld(_Breach):
    load: notes.Checkpoint
    saved_ranks: int


@dataclass
class OtherWeights(_Breach):
    difference: StateDifference | None  # None where only the optimizer's state can differ, or nothing was recorded


def _saved_apart(case: Case, failure: Failure) -> Breach | None:
    if not failure.frames_in("load_checkpoint", "get_fp32_state_dict_from_zero_checkpoint"):
        return None
    saves = [[note for note in each.notes(notes.Checkpoint) if note.action == "save"] for each in case.run.processes]
    if not all(saves) or len({(own[-1].tag, len(own)) for own in saves}) > 1:
        return None
    folders = len({own[-1].folder for own in saves})
    save = saves[0][-1]
    return SavedApart(case.run.first.rank, save.event, str(save.tag), save, folders) if folders > 1 else None


def _only_the_model(failure: Failure) -> Breach | None:
    """Trainer raises this before it calls DeepSpeed, if the folder has no global_step folder in it."""
    innermost = failure.frames[-1]
    if innermost.function != "deepspeed_load_checkpoint" or not innermost.raises or failure.moment.phase("load"):
        return None
    has_loaded = any(note.action == "load" for note in failure.process.notes(notes.Checkpoint))
    return None if has_loaded else OnlyTheModel(*failure.place, "the folder")


def _in_the_load(case: Case, failure: Failure) -> Breach | None:
    load = failure.failed_load
    difference = failure.state_difference
    if load is None or load.tag is None:
        is_different = difference and difference.count > len(difference.partitioned) and not difference.partitioned
        return OtherWeights(*failure.place, "", difference) if is_different else None
    has_read_files = bool(failure.frames_in(*_READS_CONTENTS))
    if not has_read_files and (load.missing or any(file.is_cut_short for file in load.files)):
        return LostFiles(*failure.place, load.tag, load)
    # Without shared storage a rank sees only its own host's files, so fewer prove nothing once those were read.
    saved = load.saved_ranks or load.world
    if saved > load.world or (saved < load.world and not has_read_files):
        return OtherWorld(*failure.place, load.tag, load, saved)
    difference = next((each for each in (load.difference, difference) if each and each.count), None)
    return OtherWeights(*failure.place, load.tag, difference) if has_read_files or difference else None


def check(case: Case, failure: Failure) -> Verdict:
    if failure.frames and (
        breach := _saved_apart(case, failure) or _only_the_model(failure) or _in_the_load(case, failure)
    ):
        return [breach]
    loads = [note for note in failure.process.notes(notes.Checkpoint) if note.action == "load"]
    if not loads:
        return Unknown("no DeepSpeed checkpoint was loaded")
    return Unknown("a load failed, or found nothing") if any(note.failed or note.missing for note in loads) else Held()
