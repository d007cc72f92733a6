"""The model of a run that the rules question."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from zerowatch._diagnose.ending import find_endings
from zerowatch._diagnose.failure import Failure
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process
from zerowatch._recording.run import Run


@dataclass
class Shared:
    """A note that several ranks wrote alike."""

    process: Process
    note: Facts
    ranks: list[int]


class Case:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.endings = find_endings(run)

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        return max((process.versions for process in self.run.processes), key=len)

    def ranks_that(self, *how: str) -> list[int]:
        return [rank for rank, ending in self.endings.items() if ending.how in how]

    @functools.cached_property
    def failures(self) -> list[Failure]:
        """Each distinct fatal exception, earliest first. Ranks that raised the same one share an entry."""
        distinct: dict[Hashable, Failure] = {}
        raised = [ending.failure for ending in self.endings.values() if ending.failure]
        for failure in sorted(raised, key=lambda failure: (failure.origin["step"], failure.origin["time"])):
            place = [(frame["function"], frame["line"]) for frame in failure.frames]
            first = distinct.setdefault((failure.note["type"], failure.is_consequence, *place), failure)
            if first is not failure:
                first.ranks = sorted([*first.ranks, failure.process.rank])
        return list(distinct.values())

    def shared(self, kind: str, test: Callable[[Facts], object] = bool) -> list[Shared]:
        """The pinned notes of a kind that pass the test, one entry for each call site."""
        found: dict[str, Shared] = {}
        for process in self.run.processes:
            for note in filter(test, process.pinned(kind)):
                site = process.names.site(note.get("site"))
                entry = found.setdefault(repr([frame["line"] for frame in site["frames"]]), Shared(process, note, []))
                if process.rank not in entry.ranks[-1:]:
                    entry.ranks.append(process.rank)
        return list(found.values())

    def ranks_with(self, kind: str, test: Callable[[Facts], object] = bool) -> list[int]:
        return [process.rank for process in self.run.processes if any(map(test, process.pinned(kind)))]
