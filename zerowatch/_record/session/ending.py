"""How a rank learns that it has failed, without changing how it ends."""

from __future__ import annotations

import dis
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks.wrapping import around, disguise
from zerowatch._record.integrations import exceptions
from zerowatch._record.storage.recorder import Recorder

# How long before an exit an exception can have been its reason. Clean-up may follow one that ended training.
_AFTER_PRINTING_SECONDS = 5
_AFTER_PASSING_SECONDS = 60
_OUTERMOST = ("<module>", "_run_module_as_main")


def _script_frame() -> FrameType | None:
    """Its variables are the script's globals, so holding it keeps nothing alive."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    script = None
    while frame is not None:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            script = frame
        frame = frame.f_back
    return script


def _has_returned(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


class Ending:
    def __init__(self, recorder: Recorder, on_fatal: Callable[[], None], is_interactive: bool) -> None:
        self._recorder = recorder
        self._on_fatal = on_fatal
        self._is_interactive = is_interactive
        self._script = _script_frame()
        self._fatal: int | None = None
        self.code = 0  # as far as Python can tell. The C library writes the real one afterwards.
        self.is_code_guessed = False
        self.is_on = True
        previous = sys.excepthook
        sys.excepthook = disguise(around(previous, self._on_uncaught), previous)

    def _on_uncaught(self, _: Any, error: BaseException, *__: Any) -> None:
        if not self._is_interactive and not hasattr(sys, "ps1"):
            self.record_fatal(error)

    def record_fatal(self, error: BaseException) -> None:
        if self.is_on and self._fatal != id(error) and not isinstance(error, SystemExit):
            self._fatal = id(error)
            self.code = 1
            exceptions.record_fatal(error)
            self._on_fatal()

    def _left_by_python(self) -> BaseException | None:
        """rich and typer replace the exception hook without chaining it. pytest too sets this, for any failed test."""
        error: BaseException | None = getattr(sys, "last_value", None)
        outermost = error and error.__traceback__ and error.__traceback__.tb_frame
        return error if outermost and outermost.f_back is None and outermost.f_code.co_name in _OUTERMOST else None

    def settle(self) -> None:
        """Call it while the process exits."""
        if self.code or self._is_interactive or hasattr(sys, "ps1"):
            return
        error = sys.exc_info()[1] or self._left_by_python()  # the former in a child of multiprocessing
        if isinstance(error, SystemExit):
            self.code = error.code if isinstance(error.code, int) else int(error.code is not None)
            error = error.__context__ if self.code else None
        if error is not None:
            self.record_fatal(error)
        elif self._script is not None and not _has_returned(self._script):
            self._blame_last_exception()

    def _blame_last_exception(self) -> None:
        """The script has called `sys.exit`. Hydra and many others do that after printing what ended the job."""
        seen = exceptions.probe.state.latest if exceptions.probe.state else None
        if seen is None:
            return
        limit = _AFTER_PRINTING_SECONDS if seen.first_seen is None else _AFTER_PASSING_SECONDS
        if time.monotonic() - seen.time < limit:
            self.code = 1
            self.is_code_guessed = True
            self._recorder.keep(notes.EndedBy(exception=seen.number, what="process"))
            self._on_fatal()
