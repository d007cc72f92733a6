"""A rank's memory over time, from the two kinds of note that sample it."""

from __future__ import annotations

from typing import NamedTuple

from zerowatch._format import notes
from zerowatch._read.process import Process


class MemoryPoint(NamedTuple):
    rank: int
    time: float
    step: int
    phase: str | None
    host_bytes: int
    device_bytes: int | None


def memory_points(process: Process) -> list[MemoryPoint]:
    points = []
    for sample in process.notes(notes.Memory):
        points.append(MemoryPoint(process.rank, sample.time, sample.step, None, sample.resident, None))
    for chapter in process.notes(notes.Chapter):
        for phase, use in chapter.memory.items():
            points.append(MemoryPoint(process.rank, chapter.time, chapter.step, phase, use.resident, use.device))
    return sorted(points, key=lambda point: point.time)
