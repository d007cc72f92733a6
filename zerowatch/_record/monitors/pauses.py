"""Notes where a rank stands after a few seconds without progress, and has a subprocess look for a deadlock."""

from __future__ import annotations

import math
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from zerowatch._format import layout, notes
from zerowatch._interruptions import tolerating
from zerowatch._record import explainer
from zerowatch._record.children import start_python, wait_or_kill
from zerowatch._record.integrations import torch_collectives
from zerowatch._record.monitors.threads import all_stacks, main_frames, threads_at_work
from zerowatch._record.storage.claims import claim, is_proved
from zerowatch._record.storage.copier import copy_interval
from zerowatch._record.storage.location import PATIENCE_SECONDS, Storage
from zerowatch._record.tracking.context import Context

_PAUSE_SECONDS = 6
_STILL_SECONDS = 2
_POLL_SECONDS = 0.25
_YES = 3  # Python itself exits with 1 or 2
_ASK_FOR_PROOF = f"""\
from pathlib import Path
from zerowatch._record.storage.claims import is_proved
sys.exit({_YES} * is_proved(Path(sys.argv[1]), *sys.argv[2:]))
"""


def _is_leaving() -> bool:
    """Whether the main thread is destroying the default group, and with it all others."""
    for frame in main_frames()[:4]:
        if frame.f_code.co_name == "destroy_process_group" and "torch" in frame.f_code.co_filename:
            return frame.f_locals.get("group") in (None, sys.modules["torch.distributed"].group.WORLD)
    return False


def _place() -> object:
    return [(id(frame.f_code), frame.f_lasti) for frame in main_frames()], threads_at_work()


class Pauses:
    def __init__(
        self,
        context: Context,
        storage: Storage,
        guards: bool,
        on_deadlock: Callable[[float], None],
        on_verdict: Callable[[], None],
    ) -> None:
        self._on_verdict = on_verdict
        self._context = context
        self._storage = storage
        self._on_deadlock = on_deadlock
        self._file = storage.folder / layout.PAUSE_FILE
        # With a short threshold, the report of the stall comes as soon.
        self._looks = guards or storage.header.stall_seconds > 2 * _PAUSE_SECONDS
        self._place: object = None
        self._still_since = 0.0  # in seconds of this pause
        self._ended: threading.Event | None = None  # while a pause is noted
        self._last_look = -math.inf
        self._latest: tuple[float, str] | None = None  # when the latest noted pause began, and its token

    def _write(self, idle: float, is_ending: bool = False) -> notes.Pause | None:
        recorder = self._context.recorder
        lanes = self._context.lanes
        events = recorder.events
        if not (events and recorder.header.world > 1 and lanes.is_comparable) or recorder.impaired:
            return None
        if not is_ending and lanes.may_wait_elsewhere():
            return None
        pause = notes.Pause(
            event=events,
            step=recorder.step,
            time=time.time(),
            idle=round(idle, 1),
            threads=[] if is_ending else all_stacks(),
            lanes=lanes.positions(),
            is_asynchronous=lanes.is_asynchronous,
            has_left=is_ending or _is_leaving(),
        )
        with tolerating(OSError):
            if recorder.events == events:
                self._file.write_bytes(layout.encode_line(pause))
                return pause
        return None

    def on_idle(self, idle: float) -> None:
        """At each tick of the watchdog. `idle` is 0 after progress."""
        place = _place() if idle else None
        if place != self._place:
            self._place = place
            self._still_since = idle
            self.end()
        is_due = idle >= max(_PAUSE_SECONDS, self._still_since + _STILL_SECONDS) and not self._ended
        if is_due and torch_collectives.probe.state:
            self._ended, pause = threading.Event(), self._write(idle)
            if pause and self._looks:
                self._latest = time.time() - idle, pause.token(self._storage.folder.name)
                arguments = *self._latest, self._ended
                threading.Thread(target=self._look, args=arguments, name="zerowatch-pause", daemon=True).start()

    def end(self) -> None:
        ended = self._ended
        self._ended = None
        if ended:
            ended.set()
            with tolerating(OSError):
                self._file.write_bytes(b"")

    def note_exit(self, is_comparable: bool) -> None:
        """Once the watchdog has stopped. `is_comparable` says whether every collective was recorded."""
        self.end()
        if is_comparable:
            self._write(0, is_ending=True)

    def look_once_more(self) -> None:
        """In a failing rank, which may have lost ranks that heard of the proof before it did."""
        if self._latest is None:
            return
        (began, token) = self._latest
        storage = self._storage
        arguments = [str(storage.run_claims), storage.header.run, token]
        with tolerating(OSError, RuntimeError):
            if wait_or_kill(start_python(_ASK_FOR_PROOF, arguments, is_bare=True), PATIENCE_SECONDS) == _YES:
                self._on_deadlock(time.time() - began)

    def _follow(self, watcher: subprocess.Popen[bytes]) -> None:
        if watcher.wait() == explainer.HAS_SPOKEN:
            self._on_verdict()

    def _look(self, began: float, token: str, ended: threading.Event) -> None:
        storage = self._storage
        header = self._storage.header
        # A job that pauses often must not keep shared storage busy.
        if ended.wait(max(0, self._last_look + 2 * copy_interval(header.world) - time.monotonic())):
            return
        self._last_look = time.monotonic()
        storage.hurry()
        request = explainer.Request.about("deadlock", storage.target, header)
        request = replace(request, claims=str(storage.claims), since=began, pause=token)
        watcher = None
        with tolerating(OSError, RuntimeError):
            while not is_proved(storage.claims, header.run, token):
                if watcher is None and claim(storage.claims, header.run, "watcher", began).is_mine:
                    watcher = explainer.start(request)
                    threading.Thread(
                        target=self._follow, args=(watcher,), name="zerowatch-watcher", daemon=True
                    ).start()
                if ended.wait(max(_POLL_SECONDS, (time.time() - began) / 100)):
                    return
            if not ended.is_set():
                self._on_deadlock(time.time() - began)
