"""In IPython an exception ends a cell and not the process, and between cells nothing is meant to happen."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from zerowatch._format import notes
from zerowatch._format.layout import LIBRARIES
from zerowatch._record import explainer
from zerowatch._record.integrations import exceptions
from zerowatch._record.storage.location import Storage
from zerowatch._record.tracking.context import Context


def _is_from_training_stack(error: BaseException) -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.partition(".")[0] in LIBRARIES for module in modules)


class Cells:
    def __init__(self, context: Context, storage: Storage, relay: Callable[[], None]) -> None:
        self._recorder = context.recorder
        self._storage = storage
        self._relay = relay
        self._is_between_cells = False
        self._events_before = 0
        self.is_on = True
        get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
        self._shell = get_shell() if get_shell else None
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
        self._events_before = self._recorder.events

    def _after(self, result: Any = None) -> None:
        self._is_between_cells = True
        error = getattr(result, "error_in_exec", None)
        if isinstance(error, Exception) and self.is_on:
            exceptions.probe.run(lambda _: self._explain(error))

    def _explain(self, error: Exception) -> None:
        if self._recorder.events == self._events_before and not _is_from_training_stack(error):
            return  # a typo in a later cell must not take the place of the crash
        if (number := exceptions.record_cell_failure(error)) is None:
            return
        self._recorder.note(notes.EndedBy(exception=number, what="cell"), pin="cell")
        request = explainer.Request.about("cell", self._storage.flush(), self._storage.header)
        sys.stderr.write(explainer.ask(request) or "")  # this stream, and not the process's, leads to the cell
        self._relay()
