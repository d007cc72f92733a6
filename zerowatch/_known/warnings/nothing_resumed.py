"""`load_checkpoint` found nothing, and the job went on from the start."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

WHAT = "nothing was loaded, so training did not resume"


def is_checkpoint_near(note: notes.Checkpoint) -> bool:
    return note.holds_shards or bool(note.other_tags)


def fix(note: notes.Checkpoint) -> str:
    if note.holds_shards:
        return "give load_checkpoint the folder above, which holds `latest`, and this folder's name as the tag"
    if note.other_tags:
        return f"load {note.other_tags[0]}: as the tag if it holds the shards, or as the folder if it holds `latest`"
    return "if this was meant to resume, correct the path; raise when load_checkpoint returns no path"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Checkpoint) and note.is_nothing_loaded and is_checkpoint_near(note):
        return EarlyWarning(note, WHAT, fix(note))
    return None
