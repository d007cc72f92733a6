"""In IPython an exception ends a cell and not the process, and between cells nothing is meant to happen."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from zerowatch._capture import speaker
from zerowatch._capture.storage import Storage
from zerowatch._probes import failures
from zerowatch._probes.watch import Watch
from zerowatch._recording.format import LIBRARIES


def _is_from_training_stack(error: BaseException) -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.partition(".")[0] in LIBRARIES for module in modules)


class Cells:
    def __init__(self, watch: Watch, storage: Storage, relay: Callable[[], None]) -> None:
        self._watch, self._storage, self._relay = watch, storage, relay
        self._is_between_cells = False
        self._events_before = 0
        ipython = sys.modules.get("IPython")
        self._shell = ipython.get_ipython() if hasattr(ipython, "get_ipython") and ipython else None
        if self._shell is not None:
            self._shell.events.register("pre_run_cell", self._before)
            self._shell.events.register("post_run_cell", self._after)

    @property
    def is_interactive(self) -> bool:
        return self._shell is not None or hasattr(sys, "ps1")

    def is_at_prompt(self) -> bool:
        if self._shell is not None:
            return self._is_between_cells
        return hasattr(sys, "ps1") and threading.main_thread().ident not in sys._current_frames()

    def _before(self, *_: Any) -> None:
        self._is_between_cells = False
        self._events_before = self._watch.recorder.events

    def _after(self, result: Any = None) -> None:
        self._is_between_cells = True
        error = getattr(result, "error_in_exec", None)
        if isinstance(error, Exception) and failures.probe.watch is self._watch:
            failures.probe.run(self._explain, error)

    def _explain(self, watch: Watch, error: Exception) -> None:
        if watch.recorder.events == self._events_before and not _is_from_training_stack(error):
            return  # a typo in a later cell must not take the place of the crash
        if (number := failures.record_cell_failure(error)) is None:
            return
        watch.recorder.note("ended-by", {"exception": number, "what": "cell"}, pin="cell")
        request = speaker.Request("cell", str(self._storage.flush()), self._storage.header["cwd"])
        sys.stderr.write(speaker.ask(request) or "")  # this stream, and not the process's, leads to the cell
        self._relay()
