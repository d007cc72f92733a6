"""Both the engine and the script step the scheduler."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

FIX = "remove your own scheduler.step(): the engine steps the scheduler that it was given"


def pace(note: notes.Updates) -> int | None:
    """The scheduler's steps for each update, if that is steadily more than one."""
    counts = [count for count in note.schedule_steps if count is not None]
    if not note.is_engines_schedule or len(counts) < 3 or counts[2] - counts[1] != counts[1] - counts[0]:
        return None
    steps = counts[1] - counts[0]
    return steps if steps in (2, note.accumulation + 1) else None


def what(note: notes.Updates) -> str:
    return f"the learning-rate schedule runs at {pace(note)} times its planned speed"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, what(note), FIX) if isinstance(note, notes.Updates) and pace(note) else None
