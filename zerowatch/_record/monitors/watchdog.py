"""A thread that keeps the heartbeat and the memory history, and takes every stack when progress stops."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from zerowatch._console import say
from zerowatch._format import notes
from zerowatch._format.header import Heartbeat
from zerowatch._format.parts import MemorySample
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.monitors.threads import all_stacks, main_frames
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.memory import Memory
from zerowatch._record.tracking.sites import library_of
from zerowatch._settings import RAISE

_MOST_RETAKES = 20
_MEMORY_CHANGE = 0.02
_TIGHT_SHARE = 0.8
_CALM_TICK_SECONDS = 3  # each tick takes the interpreter from the training for a moment


class _Position(NamedTuple):
    lines: list[int]  # of the script's two outermost frames
    is_distributed: bool


def _main_position() -> _Position:
    frames = main_frames()
    libraries = [library_of(frame) for frame in frames]
    own = [frame.f_lineno for frame, library in zip(frames, libraries, strict=True) if library is None]
    return _Position(own[-2:], any(library and library.startswith("torch.distributed") for library in libraries))


class Watchdog:
    def __init__(
        self,
        recorder: Recorder,
        memory: Memory,
        on_idle: Callable[[float], None],
        on_stall: Callable[[float], None],
        on_resume: Callable[[float], None],
        is_at_prompt: Callable[[], bool],
    ) -> None:
        self._recorder = recorder
        self._memory = memory
        self._on_stall = on_stall
        self._on_resume = on_resume
        self._is_at_prompt = is_at_prompt
        self._on_idle = on_idle
        self._limit = recorder.header.stall_seconds
        self._running = threading.Lock()  # released to stop it. An Event's wait costs more than all else in a tick
        self._running.acquire()
        self._highest = 0  # resident bytes
        self._is_memory_calm = False
        self._seen = (0, 0, 0)
        self._position: _Position | None = None
        self._retakes = 0
        self._is_stalled = False
        self._idle = 0.0
        self._noted: dict[str, int] = {}
        self._sample = MemorySample(resident=0)
        self._beats = itertools.count()
        self._thread = threading.Thread(target=self._run, name="zerowatch-watchdog", daemon=True)
        self._beat()
        self._thread.start()

    def stop(self) -> None:
        if self._running.locked():
            self._running.release()
        self._thread.join(0.5)
        self._notice_progress()
        self._beat(ended=True)

    def _beat(self, ended: bool = False) -> None:
        # The host's counters cost ten times as much as the process's own, so a steady process reads them less often.
        resident = self._memory.resident()
        is_rising = resident > (1 + _MEMORY_CHANGE) * self._highest
        if is_rising or not self._is_memory_calm or next(self._beats) % 3 == 0:
            self._highest = max(self._highest, resident)
            self._take_sample(is_rising)
        self._sample.resident = resident
        heartbeat = Heartbeat(
            time=time.time(),
            idle=round(self._idle, 1),
            events=self._recorder.events,
            ended=ended,
            at_prompt=self._is_at_prompt(),
            memory=self._sample,
        )
        self._recorder.write_heartbeat(heartbeat)

    def _take_sample(self, is_rising: bool) -> None:
        memory = self._sample = self._memory.sample()
        is_tight = any(used > _TIGHT_SHARE * limit for used, limit in memory.pools.values())
        self._is_memory_calm = not (is_rising or is_tight)
        used = {name: pool[0] for name, pool in memory.pools.items()} | {"own": memory.resident}
        if any(abs(size - self._noted.get(name, 0)) > _MEMORY_CHANGE * size for name, size in used.items()):
            self._noted = used
            self._recorder.note(notes.Memory(**vars(memory)), pin="first")

    def _run(self) -> None:
        try:
            self._watch()
        except Exception as error:
            raise_if_interruption(error)
            if os.environ.get(RAISE):
                raise
            say(f"the watchdog is off (it raised {type(error).__name__}: {error}); the job goes on")

    def _notice_progress(self) -> bool:
        # Before the first event, imports count too: from shared storage they can take minutes.
        events = self._recorder.events
        progress = events, self._recorder.progress, 0 if events else len(sys.modules)
        if progress == self._seen and not self._is_at_prompt():
            return False
        if self._is_stalled:
            self._recorder.note(notes.Resumed(idle=round(self._idle, 1)))
            self._on_resume(self._idle)
        self._seen = progress
        self._is_stalled = False
        self._idle = 0.0
        return True

    def _note_stall(self) -> None:
        """Again if the script moves on without making an event, or its first stack would be taken for its last."""
        position = _main_position()
        before = self._position
        if self._is_stalled and (position == before or self._retakes >= _MOST_RETAKES):
            return
        is_news = not self._is_stalled or (position.is_distributed and not (before and before.is_distributed))
        self._retakes = self._retakes + 1 if self._is_stalled else 0
        self._position = position
        self._is_stalled = True
        self._recorder.note(notes.Stall(idle=round(self._idle, 1), threads=all_stacks()))
        if is_news:
            self._on_stall(self._idle)

    def _watch(self) -> None:
        is_calm = False
        while True:
            tick = min(_CALM_TICK_SECONDS if is_calm else 1.0, self._limit / 4)
            if self._running.acquire(timeout=tick):
                return
            if not self._notice_progress():
                self._idle += tick  # by ticks and not by the clock, so that a suspended job has not stalled
            if self._idle >= self._limit:
                self._note_stall()
            self._beat()
            self._on_idle(self._idle)
            is_calm = self._is_memory_calm and not self._idle
