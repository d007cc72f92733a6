"""A recording process, from its first fact to its last word."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import sys
import threading
from typing import Any

from zerowatch._capture import speaker
from zerowatch._capture.identity import describe_process, launched_rank
from zerowatch._capture.mirror import Mirror, local_folder_for
from zerowatch._capture.recorder import Recorder
from zerowatch._capture.retention import prune
from zerowatch._capture.signals import SignalDumps
from zerowatch._capture.watchdog import Watchdog
from zerowatch._probes import PROBES
from zerowatch._probes.failures import record_exception
from zerowatch._probes.watch import Watch
from zerowatch._recording.format import HEADER_FILE
from zerowatch._session.early import EarlyWarnings
from zerowatch._session.stalls import StallVoice
from zerowatch._session.wandb_relay import WandbRelay
from zerowatch._settings import LAUNCH_FOLDER, PARENT, RAISE, Settings


def _place_in_torch() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


class RankSession:
    def __init__(self) -> None:
        settings = Settings.from_environment()
        self._folder, header = describe_process(settings, "rank", _place_in_torch())
        local = local_folder_for(self._folder)
        self._recorder = Recorder(local or self._folder, {**header, "local": str(local)} if local else header)
        self._mirror = Mirror(local, self._folder) if local else None
        if self._mirror:
            self._mirror.start()
        self._began = (self._folder / HEADER_FILE).stat().st_mtime  # by the file system's clock, as claims are
        self._watch = Watch(self._recorder, settings)
        self._wandb = WandbRelay(self._watch, self._folder)
        self._signals = SignalDumps(self._recorder.folder)
        self._voice = StallVoice(self._recorder, self._folder, self._publish, self._wandb.send_findings)
        self._watchdog = Watchdog(self._recorder, self._watch.memory, self._voice.on_stall, self._voice.on_resume)
        self._warnings = EarlyWarnings(self._watch, self._folder.parent, self._began, self._wandb.warn)
        self._recorder.on_note = self._warnings.on_note
        self._is_open = True
        self._fatal: int | None = None
        self._exit_code: int | None = None
        self._exit_position: tuple[int, int] | None = None
        for probe in PROBES:
            probe.start(self._watch)
        os.environ[PARENT] = "script" if launched_rank() is None else "rank"
        if header["environment"].get("LOCAL_RANK", "0") == "0":
            threading.Thread(
                target=prune, args=(self._folder.parent, settings.keep_runs), name="zerowatch-prune", daemon=True
            ).start()
        self._chain_hooks()
        atexit.register(self._at_exit)
        if (processes := sys.modules.get("multiprocessing.process")) and processes.parent_process():
            # multiprocessing catches its child's exception itself, and a forked child runs no atexit handler.
            sys.modules["multiprocessing.util"].Finalize(None, self._at_exit, exitpriority=0)

    def _chain_hooks(self) -> None:
        previous_hook, previous_exit = sys.excepthook, sys.exit

        def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
            self.record_fatal(error)
            previous_hook(kind, error, traceback)

        @functools.wraps(previous_exit)
        def exit(*status: Any) -> Any:
            # Hydra and many scripts catch the exception, print it, and exit.
            if status and status[0] not in (None, 0) and threading.current_thread() is threading.main_thread():
                self._exit_position = self._recorder.events, self._recorder.progress
                self._exit_code = status[0] if isinstance(status[0], int) else 1
                if (error := sys.exc_info()[1]) is not None:
                    self.record_fatal(error)
            return previous_exit(*status)

        sys.excepthook, sys.exit = excepthook, exit

    def record_fatal(self, error: BaseException) -> None:
        if self._is_open and self._fatal != id(error) and not isinstance(error, SystemExit):
            self._fatal = id(error)
            record_exception(error)
            self._publish()
            self._wandb.look_for_run()

    def _publish(self) -> None:
        if self._mirror:
            self._mirror.hurry()

    def _detach(self) -> None:
        self._is_open = False
        for probe in PROBES:
            probe.watch = None

    def disown(self) -> None:
        """In a forked child, which has the files but none of the threads."""
        self._detach()
        self._signals.silence()
        self._wandb.disown()

    def _close(self) -> None:
        self._detach()
        self._recorder.progress += not self._fatal  # a clean end is progress too, and withdraws a note about a stall
        self._watchdog.stop()
        if self._mirror:
            self._mirror.close()

    def abandon(self) -> None:
        """The process turned out to be a launcher."""
        self._close()
        if not self._recorder.events:
            shutil.rmtree(self._folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                self._folder.parent.rmdir()

    def _at_exit(self) -> None:
        if not self._is_open:
            return
        try:
            self._finish()
        except KeyboardInterrupt:
            pass
        except Exception as error:
            if os.environ.get(RAISE) and not isinstance(error, OSError):
                raise

    def _finish(self) -> None:
        # rich and typer replace the exception hook without chaining it. Python leaves the exception here anyway.
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        if error is not None and self._fatal is None and not hasattr(sys, "ps1"):
            self.record_fatal(error)
        if self._exit_position != (self._recorder.events, self._recorder.progress):
            self._exit_code = None  # that exit was caught, and the job went on
        if self._warnings.has_stopped_job:
            self._exit_code = 1
        self._watch.note_versions()
        self._recorder.keep("exit", {"code": 1 if self._fatal else self._exit_code or 0})
        self._close()
        if LAUNCH_FOLDER not in os.environ:
            self._speak()
        if self._fatal or self._exit_code:
            self._wandb.wait_for_owner()

    def _speak(self) -> None:
        header = self._recorder.header
        if self._fatal or self._exit_code:
            speaker.speak_once(self._folder, header["run"], self._began)
        elif header["rank"] == 0 and self._recorder.events:
            speaker.speak(self._folder, "success")
