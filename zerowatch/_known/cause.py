"""A cause is what a recording can prove. Its rule, its early warning, `check` and the log reader share one object."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from zerowatch._format.notes import Note, SitedNote
from zerowatch._format.parts import CallSite
from zerowatch._known.laws import Law
from zerowatch._known.releases import Releases, Versions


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


@dataclass(frozen=True)
class Cause:
    code: str
    page: str | None  # its file's docstring: a title line, then the text
    symptoms: tuple[str, ...] = ()  # the codes of what a user may see because of it
    law: Law | None = None  # that it breaks
    releases: Releases = field(default_factory=Releases)
    settings: Mapping[str, str] = field(default_factory=dict)  # a framework's package -> what to set in its files
    foresee: Callable[[Note, LiveJob], EarlyWarning | None] | None = None  # asked inside the job, at each pinned note

    @property
    def title(self) -> str:
        return (self.page or "").partition("\n")[0].rstrip(".")

    @property
    def text(self) -> str:
        return inspect.cleandoc(self.page or "").partition("\n\n")[2]
