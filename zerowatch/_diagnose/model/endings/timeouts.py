"""Which ranks waited until their process group gave up, and what that group's timeout is.

On gloo such a rank raises. On NCCL its watchdog aborts it, with no Python ending. Under torchrun the abort first frees
the host, which runs on for a moment with buffers that were never filled, and may raise anything.
"""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass

from zerowatch._diagnose.findings.wording import duration
from zerowatch._diagnose.model.endings.ending import Ending
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.endings.stacks import stack_of
from zerowatch._diagnose.model.ranks.alignment import Alignment
from zerowatch._diagnose.model.ranks.lanes import Entry
from zerowatch._format import tables
from zerowatch._known.symptoms.cuda_error import HARDWARE_ERROR
from zerowatch._read.process import Process
from zerowatch._read.stream import SHORTEST_PAUSE_SECONDS

_RUNNING_ON_SECONDS = 15
_NEARLY = 0.8
_READS_A_RESULT = re.compile(r"torch\.distributed|deepspeed\.(comm|runtime\.zero\.utils)|accelerate\.utils\.operations")


@dataclass(frozen=True)
class Wait:
    seconds: float  # the long pauses at the end of its recording, by its own clock
    entry: Entry | None  # its first collective that can never complete
    timeout: float | None  # of that collective's group, or else the shortest

    @property
    def is_long(self) -> bool:
        return self.seconds >= SHORTEST_PAUSE_SECONDS

    @property
    def reached_timeout(self) -> bool:
        return self.is_long and self.timeout is not None and self.seconds >= _NEARLY * self.timeout

    @property
    def ended_early(self) -> bool:
        """Then something other than this group's timeout may have ended it."""
        return self.timeout is not None and not self.reached_timeout


def group_of(process: Process, lane: str | None) -> tables.Group | None:
    return next((group for group in process.rows(tables.Group) if group.lane == lane), None)


def _unanswered(process: Process, alignment: Alignment) -> Entry | None:
    conflict = alignment.conflict.get(process.rank)
    if conflict and conflict.step >= process.stream.tail.step - 2:
        return conflict
    return alignment.pending.get(process.rank)


def last_wait(process: Process, ending: Ending, alignment: Alignment) -> Wait:
    stream = process.stream
    entry = _unanswered(process, alignment)
    end = ending.time
    pauses = [*stream.pauses, (stream.end, stream.last_time or process.started, end)]
    if entry:
        pauses = [pause for pause in pauses if pause[0] > entry.position]
    else:
        pauses = [pause for pause in pauses if pause[2] > end - _RUNNING_ON_SECONDS]
    seconds = sum(max(0, min(stop, end) - start) for _, start, stop in pauses)
    own_group = group_of(entry.process, entry.lane) if entry else None
    groups = [own_group] if own_group else process.rows(tables.Group)
    return Wait(seconds, entry, min((group.timeout for group in groups if group.timeout), default=None))


def follows_timeout(failure: Failure, ending: Ending, wait: Wait) -> bool:
    """On NCCL: whether the exception came of data that an aborted collective never delivered."""
    if not wait.is_long or re.search(HARDWARE_ERROR, failure.message):
        return False
    if failure.symptom == "cuda-error" and wait.ended_early:
        return False
    reads_a_result = any(_READS_A_RESULT.match(frame.library) for frame in failure.frames[-3:])
    if wait.entry is None or wait.entry.position >= failure.origin.event:
        return wait.reached_timeout and reads_a_result
    return wait.reached_timeout or reads_a_result or ending.code == -signal.SIGABRT


def was_aborted_waiting(process: Process, ending: Ending, wait: Wait) -> bool:
    """On NCCL: whether the watchdog ended it. A rank that was busy in its own code can abort too."""
    if ending.how != "signalled" or ending.code != signal.SIGABRT or not wait.is_long:
        return False
    if wait.entry is not None:
        return True
    stack = stack_of(process)
    return stack.is_waiting or (wait.reached_timeout and not stack.is_surely_on_the_host)


def describe_timeout(owner: str | None, seconds: float | None, has_trainer: bool) -> tuple[str | None, str]:
    """A sentence on a group's timeout, if that was recorded, and how to raise it."""
    if owner == "deepspeed":
        name = "DeepSpeed's copy of the world group"
        advice = (
            "raise that group's timeout with torch.distributed.distributed_c10d._set_pg_timeout(timeout, "
            "deepspeed.utils.groups._clone_world_group()): ddp_timeout and init_process_group do not reach it"
        )
    elif owner == "default":
        name = "the default process group"
        advice = "raise the timeout given to init_process_group"
        if has_trainer:
            advice = "raise ddp_timeout, or the timeout given to init_process_group if the script calls that first"
    else:
        name = "a process group"
        advice = "raise the timeout that the process group was made with"
    sentence = f"That wait is in {name}, whose timeout is {duration(seconds)}." if seconds else None
    return sentence, advice
