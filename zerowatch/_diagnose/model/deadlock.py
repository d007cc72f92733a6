"""Proves from the ranks' pauses that none of them can ever go on. A rank that may only be slow rules a proof out."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from zerowatch._diagnose.model.endings.call_stack import CallStack, threads_at_work, training_thread
from zerowatch._errors import UnreadableInput
from zerowatch._format import notes
from zerowatch._format.parts import Issued, LanePosition
from zerowatch._read.names import expand
from zerowatch._read.process import Process
from zerowatch._read.run import Run, find_runs


@dataclass
class _Rank:
    pause: notes.Pause | None  # None for one that was killed, and so has not said how far it got
    is_gone: bool = False
    is_in_collective: bool = False
    surely_waits: bool = False  # there, or for a GPU that runs collectives
    has_thread_at_work: bool = False

    @property
    def lanes(self) -> dict[str, LanePosition]:
        return self.pause.lanes if self.pause else {}


def _standing(process: Process) -> _Rank | None:
    """None unless it has gone, or stands where it could be waiting for a collective."""
    pause = process.read_pause()
    if process.is_known_dead:
        if pause and pause.has_left:
            return _Rank(pause, is_gone=True)
        return None if process.exit_code == 0 else _Rank(None, is_gone=True)
    if pause is None or not pause.threads:  # one that is still ending may yet run a handler with a barrier
        return None
    if pause.has_left:
        return _Rank(pause, is_gone=True)
    main, *others = [thread.frames for thread in pause.threads]
    stack = CallStack(training_thread(main, others))
    if any(CallStack(frames).is_in_collective and frames != stack.frames[: len(frames)] for frames in others):
        return None  # its counts do not say what the training thread waits for
    surely_waits = stack.is_in_collective or (stack.is_synchronising and pause.is_asynchronous)
    # Under NCCL, any line that reads a tensor can be a wait. A late recorder may count from another point, though.
    is_at_work = stack.is_in_host_code or stack.innermost.library.startswith("torch.distributed")
    is_at_work |= not {"save", "load", "data"}.isdisjoint(stack.phases)
    may_wait = pause.is_asynchronous and not is_at_work and not process.header.joined_late
    if not (surely_waits or may_wait):
        return None
    return _Rank(pause, False, stack.is_in_collective, surely_waits, bool(threads_at_work(pause.threads)))


def _can_match(calls: set[Issued]) -> bool:
    """Tensors of other dtypes can hold the same bytes, and NCCL's barrier is an all-reduce of one element."""
    operations = {call.operation for call in calls}
    if len(operations) > 1:
        return operations == {"barrier", "all_reduce"} and all(call.elements <= 1 for call in calls)
    return len({(call.dtype, call.elements) for call in calls}) == len({call.dtype for call in calls})


def _have_mismatch(ranks: dict[int, _Rank]) -> bool:
    calls: dict[tuple[str, int], set[Issued]] = defaultdict(set)
    for rank in ranks.values():
        for lane, position in rank.lanes.items():
            for number, call in enumerate(position.latest, position.count - len(position.latest)):
                calls[lane, number].add(call)
    return not all(map(_can_match, calls.values()))


def _lane_counts(ranks: dict[int, _Rank], living: list[_Rank]) -> tuple[dict[str, int], dict[str, int], set[str]]:
    """By lane, the calls that all have made and the most that all can make; and the lanes with a dead rank."""
    members = {lane: position.ranks for rank in living for lane, position in rank.lanes.items()}
    answered = {}
    answerable = {}
    has_lost_one = set()
    for lane, ranges in members.items():
        known = [ranks[number] for number in expand(ranges) if number in ranks]
        if any(rank.pause is None for rank in known):
            has_lost_one.add(lane)
        counts = [(rank.lanes[lane].count if lane in rank.lanes else 0, rank.is_gone) for rank in known if rank.pause]
        answered[lane] = min((count for count, _ in counts), default=0)
        answerable[lane] = min((count for count, is_gone in counts if is_gone), default=1 << 62)

    return answered, answerable, has_lost_one


def _is_deadlock(ranks: dict[int, _Rank]) -> bool:
    living = [rank for rank in ranks.values() if not rank.is_gone]
    if not living:
        return False
    answered, answerable, has_lost_one = _lane_counts(ranks, living)

    def is_beyond(rank: _Rank, limits: dict[str, int]) -> bool:
        return any(position.count > limits[lane] for lane, position in rank.lanes.items())

    needs_one_that_left = any(is_beyond(rank, answerable) for rank in living)
    needs_one_that_died = all(rank.is_in_collective and has_lost_one & rank.lanes.keys() for rank in living)
    wait_for_each_other = all(rank.surely_waits and is_beyond(rank, answered) for rank in living)
    # Another thread may yet issue the call that is missing. It cannot bring a rank back, or undo a wrong call.
    if wait_for_each_other and not any(rank.has_thread_at_work for rank in living):
        return True
    return needs_one_that_left or needs_one_that_died or _have_mismatch(ranks)


def _all_standing(processes: list[Process]) -> dict[int, _Rank] | Process:
    """Or the first rank that is not."""
    ranks = {}
    for process in processes:
        if (rank := _standing(process)) is None:
            return process
        ranks[process.rank] = rank
    return ranks


def _is_comparable(run: Run) -> bool:
    return not run.missing and len({process.header.joined_late for process in run.processes}) == 1


def deadlocked_pauses(run: Run) -> dict[int, notes.Pause]:
    """Of the living ranks, if the deadlock is proved."""
    if not _is_comparable(run) or not any(process.is_running for process in run.processes):
        return {}
    ranks = _all_standing(run.processes)
    if not isinstance(ranks, dict) or not _is_deadlock(ranks):
        return {}
    return {number: rank.pause for number, rank in ranks.items() if rank.pause and rank.pause.threads}


class DeadlockWatch:
    """Asks again and again. While some rank is at work, each time costs one small file."""

    def __init__(self, launch: Path, own_folder: str, is_guarded: bool) -> None:
        self._is_guarded = is_guarded
        self._launch = launch
        self._own_folder = own_folder
        self._run: Run | None = None
        self._blocker: Process | None = None
        self._judged: dict[int, _Rank] = {}

    def _find_run(self) -> Run | None:
        try:
            runs = find_runs([self._launch])
        except UnreadableInput:  # nothing has been copied yet
            return None
        return next((run for run in runs if any(p.folder.name == self._own_folder for p in run.processes)), None)

    def has_new_proof(self) -> bool:
        run = self._run = self._run if self._run and not self._run.missing else self._find_run()
        if run is None or not _is_comparable(run) or (self._blocker and _standing(self._blocker) is None):
            return False
        ranks = _all_standing(run.processes)
        if not isinstance(ranks, dict):
            self._blocker = ranks
            return False
        if self._is_guarded and any(rank.has_thread_at_work for rank in ranks.values()):
            return False  # the guard would end that thread, which may be writing the last checkpoint
        is_new = ranks != self._judged
        self._judged = ranks
        return is_new and _is_deadlock(ranks)

    def tokens(self) -> list[str]:
        """Of the pauses that were judged last."""
        assert self._run is not None
        folders = {number: process.folder.name for number, process in self._run.ranks.items()}
        return [rank.pause.token(folders[number]) for number, rank in self._judged.items() if rank.pause]
