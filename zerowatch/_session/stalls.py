"""Speaks about a stall while the job still hangs, and takes it back if the job goes on."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from zerowatch._capture import speaker
from zerowatch._capture.recorder import Recorder
from zerowatch._probes import flight_recorder
from zerowatch._recording import format as fmt
from zerowatch._settings import say

_SETTLE_SECONDS = 3  # for the other ranks' watchdogs to take their stacks too
_MOST_WITHDRAWN = 3


class StallVoice:
    def __init__(
        self, recorder: Recorder, folder: Path, publish: Callable[[], None], relay: Callable[[], None]
    ) -> None:
        self._relay = relay
        self._recorder, self._folder, self._publish = recorder, folder, publish
        self._resumed = threading.Event()
        self._has_spoken = False
        self._pauses: list[float] = []

    def on_stall(self, idle: float) -> None:
        self._resumed = threading.Event()
        for work, arguments in ((self._save_flight_record, ()), (self._speak, (idle, self._resumed))):
            threading.Thread(target=work, args=arguments, name="zerowatch-stall", daemon=True).start()

    def on_resume(self, idle: float) -> None:
        self._resumed.set()
        with contextlib.suppress(OSError):  # it would be taken for a later stall's
            os.truncate(self._recorder.folder / fmt.FLIGHT_FILE, 0)
        self._pauses = sorted([*self._pauses, idle])[-_MOST_WITHDRAWN:]
        self._withdraw()

    def _withdraw(self) -> None:
        if self._has_spoken:
            self._has_spoken = False
            say(
                "progress has resumed, so the note above is withdrawn. ZEROWATCH_STALL sets how many seconds "
                "count as a stall."
            )

    def _save_flight_record(self) -> None:
        with contextlib.suppress(Exception):  # the diagnosis stands without it
            if data := flight_recorder.dump():
                (self._recorder.folder / fmt.FLIGHT_FILE).write_bytes(data)
        self._publish()

    def _speak(self, idle: float, resumed: threading.Event) -> None:
        began = time.time() - idle
        # A job whose long pauses have kept ending by themselves is only reported when one outlasts them all.
        patience = 1.5 * self._pauses[-1] - idle if len(self._pauses) >= _MOST_WITHDRAWN else 0
        if resumed.wait(max(_SETTLE_SECONDS, patience)):
            return
        with contextlib.suppress(OSError):
            if speaker.claim(self._folder.parents[1], self._recorder.header["run"], "stall", began)[0]:
                self._has_spoken = speaker.speak(self._folder, "stall") == speaker.SAID_PROVISIONALLY
                if resumed.is_set():
                    self._withdraw()
        self._relay()
