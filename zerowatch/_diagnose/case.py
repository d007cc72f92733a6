"""The model of a run that the rules question."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from zerowatch._diagnose.alignment import Alignment, align
from zerowatch._diagnose.ending import find_endings
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.fork import find_fork
from zerowatch._diagnose.fork_kinds import Fork
from zerowatch._diagnose.signals import killed_ranks, was_cancelled
from zerowatch._diagnose.stalls import JOINING_FUNCTIONS, open_stall, standstill
from zerowatch._diagnose.timeouts import Wait, follows_timeout, last_wait, was_aborted_waiting
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process
from zerowatch._recording.run import Run

_AFTER_A_FORK = ("rank-disagreement", "collective-timeout", "tracing-error", "inflight-params", "param-status")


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
        self._waits: dict[int, Wait] = {}
        for rank, ending in self.endings.items():
            if ending.failure and not ending.failure.is_consequence and self.alignment.is_asynchronous:
                ending.failure.follows_timeout = follows_timeout(ending.failure, ending, self.wait(rank))

    def wait(self, rank: int) -> Wait:
        if rank not in self._waits:
            self._waits[rank] = last_wait(self.run.ranks[rank], self.endings[rank], self.alignment)
        return self._waits[rank]

    def _has_timed_out(self, rank: int) -> bool:
        ending = self.endings[rank]
        if ending.failure:
            return ending.failure.follows_timeout or ending.failure.symptom == "collective-timeout"
        return self.alignment.is_asynchronous and was_aborted_waiting(self.run.ranks[rank], ending, self.wait(rank))

    @functools.cached_property
    def timed_out(self) -> list[int]:
        return [rank for rank in self.endings if self._has_timed_out(rank)]

    @functools.cached_property
    def is_whole(self) -> bool:
        """Only then does it mean something that a fact is absent."""
        return not self.run.missing and not any(p.damage for p in (*self.run.processes, *self.run.launchers))

    @functools.cached_property
    def has_vanished(self) -> bool:
        """Every rank is gone in the middle of a job, and nobody saw any of them go."""
        processes = self.run.processes
        if len(self.ranks_that("vanished")) < len(processes) or not any(process.stream.end for process in processes):
            return False
        has_finished = all(not (process.last("default-group") or {}).get("exists", True) for process in processes)
        return not has_finished and not any(process.status.get("at_prompt") for process in processes)

    @functools.cached_property
    def joining(self) -> list[int]:
        """Ranks that have waited long for the others to form a process group with them."""
        ranks = [rank for rank in self.hung if standstill(self.run.ranks[rank]).is_joining]
        for rank in self.timed_out:
            failure = self.endings[rank].failure
            if failure and (failure.frames_in(*JOINING_FUNCTIONS) or "ncclUniqueId" in failure.message):
                ranks.append(rank)
        return sorted(set(ranks))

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

    @functools.cached_property
    def alignment(self) -> Alignment:
        return align(self.run)

    @functools.cached_property
    def hung(self) -> list[int]:
        """Ranks that made no progress for the stall threshold, and none since, whatever has become of them."""
        ranks = self.ranks_that("running", "signalled", "vanished", "raised", "exited")
        return [rank for rank in ranks if open_stall(self.run.ranks[rank])]

    @functools.cached_property
    def stalled(self) -> list[int]:
        """Those of the hung ranks that are alive."""
        return [rank for rank in self.hung if self.endings[rank].how == "running"]

    @functools.cached_property
    def fork(self) -> Fork | None:
        """Where the ranks parted ways, unless that only followed from one rank's end."""
        alignment = self.alignment
        completed = set(self.ranks_that("completed"))
        # On NCCL, a rank that has finished hangs in destroy_process_group for as long as the others wait for it.
        completed |= {rank for rank in alignment.awaited if standstill(self.run.ranks[rank]).is_leaving}
        is_stuck = any(
            rank not in completed and (rank in self.stalled or self.endings[rank].how != "running")
            for rank in alignment.pending
        )
        finished = [rank for rank in alignment.awaited if rank in completed] if is_stuck else []
        fork = find_fork(self.run, alignment, finished)
        for side in fork.sides if fork else ():
            failure = self.endings[side.process.rank].failure
            if failure and not failure.is_consequence and failure.origin["event"] <= side.position:
                return None  # its clean-up issued collectives that the others did not expect
        return fork

    @functools.cached_property
    def is_fork_recent(self) -> bool:
        last_step = min(process.stream.tail.step for process in self.run.processes)
        return self.fork is not None and self.fork.step >= last_step - 2

    @functools.cached_property
    def own_failures(self) -> list[Failure]:
        """The fatal exceptions that neither another rank's end nor a fork accounts for."""
        from_fork = _AFTER_A_FORK if self.is_fork_recent else ("rank-disagreement",) if self.fork else ()
        return [
            failure
            for failure in self.failures
            if not failure.is_consequence
            and failure.symptom not in from_fork
            and failure.note["type"] != "KeyboardInterrupt"
        ]

    @functools.cached_property
    def killed(self) -> list[int]:
        return killed_ranks(self)

    @functools.cached_property
    def is_cancelled(self) -> bool:
        return was_cancelled(self)

    @functools.cached_property
    def is_fork_fatal(self) -> bool:
        """Whether the fork is what stopped the job, as against having spoilt it silently."""
        if self.fork is None or self.own_failures or self.killed:
            return False
        if self.is_cancelled:
            return self.is_fork_recent
        return bool(self.hung or self.ranks_that("raised", "signalled", "exited"))

    @property
    def collective_symptom(self) -> str | None:
        seen = (failure.symptom for failure in self.failures if failure.symptom and not failure.follows_timeout)
        return next(seen, "collective-timeout" if self.stalled or self.timed_out else None)
