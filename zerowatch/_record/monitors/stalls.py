"""Reports a stall while the job still hangs."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from zerowatch._format import layout
from zerowatch._interruptions import tolerating
from zerowatch._record import explainer
from zerowatch._record.children import wait_or_kill
from zerowatch._record.integrations import torch_flight_recorder
from zerowatch._record.storage.location import Storage

_MOST_WITHDRAWN = 3
_PATIENCE_SECONDS = 300


class StallReporter:
    def __init__(self, storage: Storage, relay: Callable[[], None], on_verdict: Callable[[], None]) -> None:
        self._storage = storage
        self._relay = relay
        self._resumed = threading.Event()
        self._on_verdict = on_verdict
        self._pauses: list[float] = []
        self._dumper: threading.Thread | None = None

    def on_stall(self, idle: float) -> None:
        if self._resumed.is_set():
            self._resumed = threading.Event()
        threading.Thread(target=self._report, args=(idle, self._resumed), name="zerowatch-stall", daemon=True).start()

    def on_resume(self, idle: float) -> None:
        self._resumed.set()
        with tolerating(OSError):  # it would be taken for a later stall's
            os.truncate(self._storage.folder / layout.FLIGHT_FILE, 0)
        self._pauses = sorted([*self._pauses, idle])[-_MOST_WITHDRAWN:]

    def _save_flight_record(self, resumed: threading.Event) -> None:
        with tolerating(Exception):  # the diagnosis stands without it
            if (data := torch_flight_recorder.dump()) and not resumed.is_set():
                (self._storage.folder / layout.FLIGHT_FILE).write_bytes(data)
                self._storage.hurry()

    def _start_dump(self, resumed: threading.Event) -> None:
        if self._dumper is None or not self._dumper.is_alive():  # else the last one has never returned
            self._dumper = threading.Thread(
                target=self._save_flight_record, args=(resumed,), name="zerowatch-dump", daemon=True
            )
            self._dumper.start()

    def _report(self, idle: float, resumed: threading.Event) -> None:
        header = self._storage.header
        began = time.time() - idle
        # A job whose long pauses have kept ending by themselves is only reported when one outlasts them all.
        if len(self._pauses) >= _MOST_WITHDRAWN and resumed.wait(1.5 * self._pauses[-1] - idle):
            return
        with tolerating(OSError, RuntimeError):
            request = explainer.Request.about("stall", self._storage.flush(), header)
            reader = explainer.start(replace(request, claims=str(self._storage.claims), since=began))
            # Last: a dump that hangs can keep the interpreter's lock, and the reader needs nothing more from here.
            self._start_dump(resumed)
            if wait_or_kill(reader, _PATIENCE_SECONDS) == explainer.HAS_SPOKEN:
                self._on_verdict()
            if not resumed.is_set():
                self._relay()
