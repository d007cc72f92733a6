"""Splits the time of a step into its parts, by the host's clock or by a GPU's."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from zerowatch._format.series import WAITS, WORK
from zerowatch._interruptions import tolerating
from zerowatch._record.core.twin import Tracer
from zerowatch._record.tracking.readback import is_capturing

T = TypeVar("T")
Seconds = dict[str, float]
PAUSES = ("generation", "evaluation", "saving")  # all that happens inside one counts as it
_NO_TIME = dict.fromkeys((*WORK, *WAITS, "generation_waiting", "pause_waiting"), 0.0)
_READ_FROM, _MOST_MARKS = 4096, 100_000  # CUDA lets a host run ahead by about a thousand launches


@dataclass(slots=True)
class _Mark(Generic[T]):
    event: Any
    part: str  # that begins there
    ended_step: T | None = None
    is_step_whole: bool = True  # none of that step's marks was left out


class DeviceClock(Generic[T]):
    """Timing events on one stream. Each is read once the device has passed it, so nothing waits."""

    def __init__(self, device: Any, part: str) -> None:
        self._cuda = sys.modules["torch"].cuda
        self._stream = self._cuda.current_stream(device)
        self._spare: list[Any] = []
        self._marks: deque[_Mark[T]] = deque()
        self._seconds = _NO_TIME.copy()  # of the step that the oldest mark is in
        self._finished: list[tuple[T, Seconds]] = []
        self._is_step_whole = True
        self.mark(part)

    def mark(self, part: str, ended_step: T | None = None) -> None:
        if is_capturing():
            self._is_step_whole = False
            return
        if len(self._marks) >= _READ_FROM:  # a long step must not fill the queue
            self._read_passed()
        if len(self._marks) >= _MOST_MARKS:
            self._is_step_whole = False
            return
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        with tolerating(RuntimeError):  # the device has failed, which the job is about to learn
            event.record(self._stream)
            self._marks.append(_Mark(event, part, ended_step, self._is_step_whole))
        if ended_step is not None:
            self._is_step_whole = True

    def _read_passed(self) -> None:
        marks = self._marks
        with tolerating(RuntimeError):
            while len(marks) > 1 and marks[1].event.query():
                start = marks.popleft()
                end = marks[0]
                self._seconds[start.part] += start.event.elapsed_time(end.event) / 1000
                self._spare.append(start.event)
                if end.ended_step is not None:
                    if end.is_step_whole:
                        self._finished.append((end.ended_step, self._seconds))
                    self._seconds = _NO_TIME.copy()

    def take_finished_steps(self) -> list[tuple[T, Seconds]]:
        if not is_capturing():
            self._read_passed()
        finished = self._finished
        self._finished = []
        return finished


class Clock:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._thread = threading.main_thread().ident
        self.part = "other"
        self.device: DeviceClock[Any] | None = None
        self._seconds = _NO_TIME.copy()
        self._since = time.perf_counter()

    def switch(self, part: str) -> str:
        """Returns the part that it ends."""
        now = time.perf_counter()
        ended = self.part
        self._seconds[ended] += now - self._since
        if self._tracer.timed_thread:
            self._take_waits()
        self.part = part
        self._since = now
        if self.device is not None:
            self.device.mark(part)
        return ended

    def begin(self, part: str) -> str | None:
        """Returns the part to switch back to. None inside a pause."""
        return None if self.part in PAUSES else self.switch(part)

    def begin_collective(self) -> str | None:
        """On a GPU, of the script or the trainer. Inside a pass or a pause, a wait belongs to that."""
        if self.device is None or self.part not in ("other", "data") or threading.get_ident() != self._thread:
            return None
        return self.switch("weights" if self._tracer.fetching_thread else "collectives")

    def _take_waits(self) -> None:
        """The host's waits for collectives, in the part that is ending."""
        tracer = self._tracer
        part = self.part
        seconds = self._seconds
        for_weights = tracer.waited_for_weights
        otherwise = tracer.waited_otherwise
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
        now = time.perf_counter()
        seconds = self._seconds
        seconds[self.part] += now - self._since
        self._seconds = _NO_TIME.copy()
        self._since = now
        return seconds
