"""How each rank of a run stands, and how the ranks compare."""

from __future__ import annotations

import functools
from collections.abc import Hashable

from zerowatch._diagnose.model.deadlock import deadlocked_pauses
from zerowatch._diagnose.model.endings.call_stack import JOINING_FUNCTIONS
from zerowatch._diagnose.model.endings.ending import find_endings
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.endings.stacks import open_stall, stack_of
from zerowatch._diagnose.model.endings.timeouts import Wait, follows_timeout, last_wait, was_aborted_waiting
from zerowatch._diagnose.model.ranks.alignment import Alignment, align
from zerowatch._diagnose.model.ranks.builds import (
    GroupDifference,
    ParameterDifference,
    find_group_difference,
    find_parameter_difference,
)
from zerowatch._diagnose.model.ranks.divergence import find_divergence
from zerowatch._diagnose.model.ranks.divergence_kinds import Divergence
from zerowatch._format import notes
from zerowatch._read.run import Run

_COMPARES_RANKS = ("assert_ints_same_as_other_ranks", "assert_lst_len_same_as_other_ranks")
_AFTER_A_DIVERGENCE = ("rank-disagreement", "collective-timeout", "tracing-error", "inflight-params", "param-status")


class RankStates:
    def __init__(self, run: Run) -> None:
        self.run = run
        pauses = deadlocked_pauses(run)
        if all(run.ranks[rank].stream.end == pause.event for rank, pause in pauses.items()):
            for rank, pause in pauses.items():
                run.ranks[rank].deadlocked_in = pause
        self.endings = find_endings(run)
        self._waits: dict[int, Wait] = {}
        for rank, ending in self.endings.items():
            if ending.failure and not ending.failure.is_consequence and ending.failure.is_in_a_wait:
                ending.failure.waited_in_vain = self._was_left_waiting(rank)
            if ending.failure and not ending.failure.is_consequence and self.alignment.is_asynchronous:
                ending.failure.follows_timeout = follows_timeout(ending.failure, ending, self.wait(rank))

    def _was_left_waiting(self, rank: int) -> bool:
        failure = self.endings[rank].failure
        if self.alignment.is_asynchronous or failure is None or failure.note.type != "RuntimeError":
            return False  # on a GPU, a wait also reports the faults of kernels
        return rank in self.alignment.pending or rank in self.alignment.conflict

    def wait(self, rank: int) -> Wait:
        if rank not in self._waits:
            self._waits[rank] = last_wait(self.run.ranks[rank], self.endings[rank], self.alignment)
        return self._waits[rank]

    def _has_timed_out(self, rank: int) -> bool:
        ending = self.endings[rank]
        if ending.failure:
            if ending.failure.waited_in_vain and self.wait(rank).reached_timeout:
                return True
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
        groups = [process.last(notes.DefaultGroup) for process in processes]
        has_finished = all(group is not None and not group.exists for group in groups)
        return not has_finished and not any(process.heartbeat.at_prompt for process in processes)

    @functools.cached_property
    def joining(self) -> list[int]:
        """Ranks that have waited long for the others to form a process group with them."""
        ranks = [rank for rank in self.hung if stack_of(self.run.ranks[rank]).is_joining]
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
        for failure in sorted(raised, key=lambda failure: (failure.origin.step, failure.origin.time)):
            first = distinct.setdefault(failure.identity, failure)
            first.variants.setdefault(failure.headline, []).append(failure.process.rank)
            if first is not failure:
                first.ranks = sorted([*first.ranks, failure.process.rank])
        return list(distinct.values())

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
    def parameter_difference(self) -> ParameterDifference | None:
        return find_parameter_difference(self.run)

    @functools.cached_property
    def group_difference(self) -> GroupDifference | None:
        cut_off = [rank for rank, ending in self.endings.items() if ending.failure and ending.failure.is_consequence]
        stuck = sorted({*self.hung, *self.timed_out, *cut_off})
        if any(not failure.is_consequence for failure in self.failures):
            return None
        return find_group_difference(self.run, self.alignment, stuck, self.ranks_that("completed"))

    @functools.cached_property
    def divergence(self) -> Divergence | None:
        """Where the ranks diverged, unless that only followed from one rank's end, or from what they built."""
        if self.is_build_recent or self.group_difference:
            return None
        alignment = self.alignment
        completed = set(self.ranks_that("completed"))
        # On NCCL, a rank that has finished hangs in destroy_process_group for as long as the others wait for it.
        completed |= {rank for rank in alignment.awaited if stack_of(self.run.ranks[rank]).is_leaving}
        is_stuck = any(
            rank not in completed and (rank in self.stalled or self.endings[rank].how != "running")
            for rank in alignment.pending
        )
        finished = [rank for rank in alignment.awaited if rank in completed] if is_stuck else []
        divergence = find_divergence(self.run, alignment, finished)
        for side in divergence.sides if divergence else ():
            failure = self.endings[side.process.rank].failure
            if failure and not failure.is_consequence and failure.origin.event <= side.position:
                return None  # its clean-up issued collectives that the others did not expect
        if divergence and self.parameter_difference and divergence.step <= self.parameter_difference.odd.note.step:
            return None
        return divergence

    @functools.cached_property
    def is_divergence_recent(self) -> bool:
        if self.is_build_recent or self.group_difference:
            return True
        return self.divergence is not None and self._is_recent(self.divergence.step)

    @functools.cached_property
    def is_build_recent(self) -> bool:
        """Whether ranks built different parameters, and have not got far since."""
        difference = self.parameter_difference
        return difference is not None and self._is_recent(difference.odd.note.step)

    def _is_recent(self, step: int) -> bool:
        return step >= min(process.stream.tail.step for process in self.run.processes) - 2

    @functools.cached_property
    def own_failures(self) -> list[Failure]:
        """The fatal exceptions that neither another rank's end nor a divergence accounts for."""
        from_divergence: tuple[str, ...] = ()
        if self.is_divergence_recent:
            from_divergence = _AFTER_A_DIVERGENCE
        elif self.divergence:
            from_divergence = ("rank-disagreement",)
        return [
            failure
            for failure in self.failures
            if not failure.is_consequence
            and failure.symptom not in from_divergence
            and failure.note.type != "KeyboardInterrupt"
            and not self._is_echo_of_the_build(failure)
            and not (self.divergence and failure.frames_in(*_COMPARES_RANKS))
        ]

    def _is_echo_of_the_build(self, failure: Failure) -> bool:
        if not (self.is_build_recent and failure.frames):
            return False
        innermost = failure.frames[-1].library
        return innermost.startswith(("torch.distributed", "deepspeed.comm", "deepspeed.runtime.zero"))
