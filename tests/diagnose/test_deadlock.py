"""What proves a deadlock and what does not. The pauses are made up, mostly because NCCL cannot be run."""

from types import SimpleNamespace

import pytest

from zerowatch._diagnose.model.deadlock import deadlocked_pauses
from zerowatch._format import notes
from zerowatch._format.parts import Frame, Issued, LanePosition, ThreadStack

BARRIER, SUM, GATHER = Issued("barrier", None, 0), Issued("all_reduce", "float32", 8), Issued("all_gather", "int64", 2)
WAITS, SYNCHRONISES = "torch.distributed.distributed_c10d:barrier", "torch.cuda:synchronize"
WRITES, SAVES, OWN_CODE = "torch.distributed.checkpoint.filesystem:_write", "torch.serialization:save", ":main"


def thread(place):
    library, function = place.split(":")
    return ThreadStack(name="thread", frames=[Frame(file="x.py", line=1, function=function, library=library)])


def rank(*places, nccl=False, exit_code=None, **lanes):
    """With no place it is dead. With no lane either, it has not said how far it got."""
    lanes = {name: LanePosition(ranks=[[0, 2]], count=len(calls), latest=calls) for name, calls in lanes.items()}
    pause = notes.Pause(
        idle=6, threads=list(map(thread, places)), lanes=lanes, is_asynchronous=nccl, has_left=not places
    )
    facts = {"is_known_dead": not places, "is_running": bool(places), "exit_code": exit_code}
    return SimpleNamespace(
        read_pause=lambda: pause if lanes else None, header=SimpleNamespace(joined_late=False), **facts
    )


DEADLOCKS = {
    "other groups": (rank(WAITS, a=[BARRIER], b=[]), rank(WAITS, a=[], b=[BARRIER])),
    "other groups, on GPUs": (rank(SYNCHRONISES, nccl=True, a=[SUM], b=[]), rank(WAITS, nccl=True, a=[], b=[SUM])),
    "other calls, run past": (rank(OWN_CODE, nccl=True, a=[SUM, SUM]), rank(OWN_CODE, nccl=True, a=[GATHER])),
    "one has left": (rank(WAITS, a=[SUM, BARRIER]), rank(a=[SUM], exit_code=0)),
    "one was killed": (rank(WAITS, a=[BARRIER]), rank()),
}
NO_PROOFS = {
    "one is slow": (rank(WAITS, nccl=True, a=[SUM, BARRIER]), rank(OWN_CODE, nccl=True, a=[SUM])),
    "the call itself is slow": (rank(WAITS, a=[SUM]), rank(WAITS, a=[SUM])),
    "one saves": (rank(SAVES, nccl=True, a=[SUM]), rank(WAITS, nccl=True, a=[GATHER])),
    "one writes, with a call pending": (rank(WAITS, a=[BARRIER], b=[]), rank(WRITES, a=[], b=[SUM])),
    "the call is another thread's": (
        rank(WAITS, a=[BARRIER], b=[]),
        rank(WAITS, WAITS.replace("barrier", "reduce"), a=[], b=[SUM]),
    ),
    "the last one writes": (rank(WRITES, nccl=True, a=[BARRIER]), rank()),
    "the last one computes": (rank(SYNCHRONISES, nccl=True, a=[BARRIER]), rank()),
    "one ended well, and left no counts": (rank(WAITS, a=[BARRIER]), rank(exit_code=0)),
    "all that it needs was sent": (rank(WAITS, a=[SUM]), rank(a=[SUM], exit_code=0)),
}


@pytest.mark.parametrize("name", DEADLOCKS | NO_PROOFS)
def test_proof(name):
    processes = (DEADLOCKS | NO_PROOFS)[name]
    for number, process in enumerate(processes):
        process.rank = number
    assert bool(deadlocked_pauses(SimpleNamespace(missing=[], processes=list(processes)))) == (name in DEADLOCKS)
