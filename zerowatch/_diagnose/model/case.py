"""The model of a run that the rules question."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from zerowatch._diagnose.model.resources.times import Times
from zerowatch._diagnose.model.signals import killed_ranks, was_cancelled
from zerowatch._diagnose.model.states import RankStates
from zerowatch._format import notes
from zerowatch._known.symptom import SymptomCode
from zerowatch._read.process import Process

_Note = TypeVar("_Note", bound=notes.Note)


@dataclass
class Shared(Generic[_Note]):
    """A note that several ranks wrote alike."""

    process: Process
    note: _Note
    ranks: list[int]


class Case(RankStates):
    def shared(self, kind: type[_Note], test: Callable[[_Note], object] = bool) -> list[Shared[_Note]]:
        """The pinned notes of a kind that pass the test, one entry for each call site."""
        found: dict[tuple[int, ...], Shared[_Note]] = {}
        for process in self.run.processes:
            for note in filter(test, process.pinned(kind)):
                site = process.names.site(note.site if isinstance(note, notes.SitedNote) else None)
                entry = found.setdefault(tuple(frame.line for frame in site.frames), Shared(process, note, []))
                if process.rank not in entry.ranks[-1:]:
                    entry.ranks.append(process.rank)
        return list(found.values())

    def first_shared(self, kind: type[_Note], test: Callable[[_Note], object] = bool) -> Shared[_Note] | None:
        return next(iter(self.shared(kind, test)), None)

    def ranks_with(self, kind: type[_Note], test: Callable[[_Note], object] = bool) -> list[int]:
        return [process.rank for process in self.run.processes if any(map(test, process.pinned(kind)))]

    @functools.cached_property
    def external_read(self) -> Shared[notes.ExternalParameter] | None:
        """A first read of another module's weight, if the gather for it is where the ranks diverged."""
        for side in (self.divergence.odd, self.divergence.rest) if self.divergence else ():
            for note in side.process.pinned(notes.ExternalParameter):
                if side.action and note.event == side.action.moment.position:
                    return Shared(side.process, note, side.ranks)
        return None

    @functools.cached_property
    def times(self) -> Times:
        return Times.of(self.run)

    @functools.cached_property
    def killed(self) -> list[int]:
        return [] if self.is_cancelled else killed_ranks(self)

    @functools.cached_property
    def is_cancelled(self) -> bool:
        return was_cancelled(self)

    @functools.cached_property
    def is_divergence_fatal(self) -> bool:
        """Whether the divergence is what stopped the job, as against having spoilt it silently."""
        if not (self.divergence or self.is_divergence_recent) or self.own_failures or self.killed:
            return False
        if self.is_cancelled:
            return self.is_divergence_recent
        return bool(self.hung or self.ranks_that("raised", "signalled", "exited"))

    @property
    def spared(self) -> set[int]:
        """Ranks that got past the others' own failures. One that is behind may be about to raise the same."""
        further = {rank for rank, ending in self.endings.items() if ending.failure or ending.how == "completed"}
        return {*further, *self.alignment.pending} - {rank for other in self.own_failures for rank in other.ranks}

    @property
    def collective_symptom(self) -> SymptomCode | None:
        seen = (failure.symptom for failure in self.failures if failure.symptom and not failure.follows_timeout)
        return next(seen, "collective-timeout" if self.stalled or self.timed_out else None)
