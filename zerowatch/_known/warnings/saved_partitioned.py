"""Empty weights were written to a file."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.EmptySave) or note.has_raised:
        return None
    if note.beside_main:  # the main process's real weights usually come last
        return None
    verb = "is about to write" if note.is_forestalled else "has written"
    what = f"{note.how} {verb} {note.empty} of {note.tensors} tensors empty, because they are partitioned"
    return EarlyWarning(note, what, "save with trainer.save_model() or engine.save_16bit_model(), on every rank")
