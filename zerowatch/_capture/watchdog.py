"""A thread that keeps the heartbeat and the memory history, and takes every stack when progress stops."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable

from zerowatch._capture.memory import Memory
from zerowatch._capture.recorder import Recorder
from zerowatch._capture.stacks import describe_frame, outward
from zerowatch._recording.format import Facts
from zerowatch._settings import RAISE, say

_MOST_THREADS, _MOST_FRAMES = 24, 80
_MEMORY_CHANGE = 0.02


def all_stacks() -> list[Facts]:
    """The main thread first, and each from its innermost frame out."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # a cycle through this frame would keep the job's frames alive
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = []
    for ident in sorted(frames, key=lambda ident: ident != threading.main_thread().ident)[:_MOST_THREADS]:
        name = names.get(ident, "native")
        if not name.startswith("zerowatch"):
            described = (describe_frame(frame, frame.f_lineno) for frame in outward(frames[ident]))
            kept = [frame for frame in described if not frame.get("library", "").startswith("zerowatch")]
            stacks.append({"name": name, "frames": kept[:_MOST_FRAMES]})
    return stacks


class Watchdog:
    def __init__(
        self, recorder: Recorder, memory: Memory, on_stall: Callable[[float], None], on_resume: Callable[[float], None]
    ) -> None:
        self._recorder, self._memory = recorder, memory
        self._on_stall, self._on_resume = on_stall, on_resume
        self._limit: float = recorder.header["stall_seconds"]
        self._stopped = threading.Event()
        self._seen = (0, 0)
        self._is_stalled = False
        self._idle = 0.0
        self._noted: Facts = {}
        self._sample: Facts = {}
        self._beats = itertools.count()
        self._thread = threading.Thread(target=self._run, name="zerowatch-watchdog", daemon=True)
        self._beat()
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(0.5)
        self._notice_progress()
        self._beat(ended=True)

    def _beat(self, ended: bool = False) -> None:
        # The host's counters cost ten times as much as the process's own, so a steady process reads them less often.
        before = self._sample.get("resident", 0)
        is_steady = abs(self._memory.resident() - before) < _MEMORY_CHANGE * before
        if not is_steady or next(self._beats) % 4 == 0:
            self._sample = self._memory.sample()
        memory = dict(self._sample)
        status = {"time": time.time(), "idle": round(self._idle, 1), "events": self._recorder.events, "ended": ended}
        self._recorder.write_status({**status, "memory": memory})
        used = {name: memory[name][0] for name in ("host", "cgroup") if name in memory} | {"own": memory["resident"]}
        if any(abs(size - self._noted.get(name, 0)) > _MEMORY_CHANGE * size for name, size in used.items()):
            self._noted = used
            self._recorder.note("memory", memory, pin="first")

    def _run(self) -> None:
        try:
            self._watch()
        except Exception as error:
            if os.environ.get(RAISE):
                raise
            say(f"the watchdog is off (it raised {type(error).__name__}: {error}); the job goes on")

    def _notice_progress(self) -> bool:
        progress = self._recorder.events, self._recorder.progress
        if progress == self._seen:
            return False
        if self._is_stalled:
            self._recorder.note("resumed", {"idle": round(self._idle, 1)})
            self._on_resume(self._idle)
        self._seen, self._is_stalled, self._idle = progress, False, 0.0
        return True

    def _watch(self) -> None:
        tick = min(1.0, self._limit / 4)
        while not self._stopped.wait(tick):
            if not self._notice_progress():
                self._idle += tick  # by ticks and not by the clock, so that a suspended job has not stalled
            if self._idle >= self._limit and not self._is_stalled:
                self._is_stalled = True
                self._recorder.note("stall", {"idle": round(self._idle, 1), "threads": all_stacks()})
                self._on_stall(self._idle)
            self._beat()
