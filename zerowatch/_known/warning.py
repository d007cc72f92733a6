"""An early warning is said inside the job, at the moment when a recorded fact dooms it or spoils its result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeGuard

from zerowatch._format.notes import Doubt, DoubtKind, Note, SitedNote
from zerowatch._format.parts import CallSite
from zerowatch._known.releases import Versions


@dataclass(frozen=True)
class LiveJob:
    """What an early warning may know beside the note that has just been written."""

    world: int
    versions: Versions
    sites: Mapping[int, CallSite]
    latest: Mapping[type[Note], Note]  # of the notes that were pinned
    is_first_on_host: Callable[[str], bool]  # to name this word, among the run's ranks


@dataclass(frozen=True)
class EarlyWarning:
    note: SitedNote  # where and when the fault was made
    what: str
    fix: str
    stops_strict_job: bool = True  # False where the job may well recover
    is_delayed: bool = False  # by a step, in which a rank that knows more can speak first


Warn = Callable[[Note, LiveJob], EarlyWarning | None]  # asked inside the job, at each pinned note


def is_lasting(note: Note, what: DoubtKind) -> TypeGuard[Doubt]:
    return isinstance(note, Doubt) and note.what == what and note.is_lasting and not note.has_ended
