"""Splits the time of a step into its parts, by the host's clock or by a GPU's."""

from __future__ import annotations

import itertools
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from zerowatch._format.series import WAITS, WORK
from zerowatch._record.core.twin import Tracer

T = TypeVar("T")
Seconds = dict[str, float]
PAUSES = ("generation", "evaluation", "saving")  # all that happens inside one counts as it
_NO_TIME = dict.fromkeys((*WORK, *WAITS, "generation_waiting", "pause_waiting"), 0.0)
_MOST_MARKS, _MOST_UNREAD_STEPS = 20_000, 64


class DeviceClock(Generic[T]):
    """Timing events on one stream. A step's are read once the device has passed them, so nothing waits."""

    def __init__(self, device: Any, part: str) -> None:
        self._cuda = sys.modules["torch"].cuda
        self._stream = self._cuda.current_stream(device)
        self._spare: list[Any] = []
        self._marks: list[tuple[str, Any]] = []  # the part that begins there
        self._unread: deque[tuple[T, list[tuple[str, Any]]]] = deque()
        self.mark(part)

    def mark(self, part: str, is_last: bool = False) -> None:
        # An event would become a node of a CUDA graph that is being captured.
        if is_last or (len(self._marks) < _MOST_MARKS and not self._cuda.is_current_stream_capturing()):
            event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
            event.record(self._stream)
            self._marks.append((part, event))

    def end_step(self, label: T, part: str) -> None:
        self.mark(part, is_last=True)
        if len(self._unread) < _MOST_UNREAD_STEPS:
            self._unread.append((label, self._marks))
        self._marks = self._marks[-1:]

    def finished_steps(self) -> Iterator[tuple[T, Seconds]]:
        while self._unread and self._unread[0][1][-1][1].query():
            label, marks = self._unread.popleft()
            seconds = _NO_TIME.copy()
            for (part, start), (_, end) in itertools.pairwise(marks):
                seconds[part] += start.elapsed_time(end) / 1000
            self._spare += [event for _, event in marks[1:-1]]  # the others are shared with the neighbouring steps
            yield label, seconds


class Clock:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.part = "other"
        self.device: DeviceClock[Any] | None = None
        self._seconds = _NO_TIME.copy()
        self._since = time.perf_counter()

    def switch(self, part: str) -> str:
        """Returns the part that it ends."""
        now, ended = time.perf_counter(), self.part
        self._seconds[ended] += now - self._since
        if self._tracer.timed_thread:
            self._take_waits()
        self.part, self._since = part, now
        if self.device is not None:
            self.device.mark(part)
        return ended

    def begin(self, part: str) -> str | None:
        """Returns the part to switch back to. None inside a pause."""
        return None if self.part in PAUSES else self.switch(part)

    def _take_waits(self) -> None:
        """The host's waits for collectives, in the part that is ending."""
        tracer, part, seconds = self._tracer, self.part, self._seconds
        for_weights, otherwise = tracer.waited_for_weights, tracer.waited_otherwise
        if not (for_weights or otherwise):
            return
        tracer.waited_for_weights = tracer.waited_otherwise = 0.0
        if part in PAUSES:
            seconds["generation_waiting" if part == "generation" else "pause_waiting"] += for_weights + otherwise
        elif part not in WAITS:
            seconds["weights"] += for_weights
            seconds["reducing" if part in ("backward", "optimizer") else "collectives"] += otherwise
            seconds[part] -= for_weights + otherwise

    def take(self) -> Seconds:
        """The host's seconds since the last call."""
        self._take_waits()
        now, seconds = time.perf_counter(), self._seconds
        seconds[self.part] += now - self._since
        self._seconds, self._since = _NO_TIME.copy(), now
        return seconds
