"""A checkpoint lacks a file, or has one that was cut short.

A ZeRO-3 checkpoint is two files for each rank. A job that is stopped while it saves, a disk that fills, and a copy
that takes only one host's files all leave it incomplete. So do ranks that each choose a folder of
their own, and Trainer's `save_only_model`.

**Fix.** Resume from an earlier checkpoint. Keep at least two, on storage that every host can read.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

ONE_FOLDER = "give every rank the same folder: if its name comes from the time or a random id, broadcast rank 0's"
RESTORE = "resume from an earlier checkpoint; or restore the files, from every host that saved some"
COPY_AGAIN = "copy or download it again; or rebuild the weights from a DeepSpeed checkpoint, with its zero_to_fp32.py"
SAVE_THE_STATE = (
    "check the path; to resume, save with save_only_model=False; from this folder, load the weights with "
    "from_pretrained and start anew"
)


def resume_earlier(other_tags: list[str]) -> str:
    if other_tags:
        return f"resume from {other_tags[0]}, the newest other checkpoint there; or restore this one's files"
    return "restore its files, from the hosts that saved them if storage is not shared; no other checkpoint is there"


CAUSE = Cause("checkpoint-incomplete", __doc__, symptoms=("resume-failure",), law=Law.WHOLE_CHECKPOINT)
