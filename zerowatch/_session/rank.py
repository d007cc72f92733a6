"""A recording process, from its first fact to its last word."""

from __future__ import annotations

import atexit
import os
import sys
from dataclasses import replace

from zerowatch._capture import signals, speaker
from zerowatch._capture.identity import Place, describe_process, launched_rank, tell_parent_script
from zerowatch._capture.recorder import Recorder
from zerowatch._capture.storage import Storage
from zerowatch._capture.watchdog import Watchdog
from zerowatch._probes import PROBES
from zerowatch._probes.watch import Watch
from zerowatch._recording.format import DELEGATED_FILE, HEADER_FILE
from zerowatch._session.early import EarlyWarnings
from zerowatch._session.ending import Ending
from zerowatch._session.notebook import Cells
from zerowatch._session.stalls import StallVoice
from zerowatch._session.wandb_relay import WandbRelay
from zerowatch._settings import LAUNCH_FOLDER, PARENT, PARENT_FOLDER, RAISE, Settings


class RankSession:
    def __init__(self, place: Place | None, was_asked_for: bool) -> None:
        settings = Settings.from_environment()
        self._storage = storage = Storage(*describe_process(settings, "rank", place))
        self.header = storage.header
        self._recorder = Recorder(storage.folder, self.header)
        is_first_on_host = self.header["environment"].get("LOCAL_RANK", "0") == "0"
        storage.start(settings.keep_runs if is_first_on_host else 0)
        self._is_alone = self.header["world"] == 1 and launched_rank() is None
        self._was_asked_for = was_asked_for
        self._began = (storage.folder / HEADER_FILE).stat().st_mtime  # by the file system's clock, as claims are
        self._watch = Watch(self._recorder, settings)
        self._wandb = WandbRelay(self._watch, storage, self._settle)
        signals.write_to(storage.folder)
        self._cells = Cells(self._watch, storage, self._wandb.send_findings)
        self.ending = Ending(self._watch, self._on_fatal, self._cells.is_interactive)
        self._voice = StallVoice(storage, self._wandb.send_findings)
        self._watchdog = Watchdog(
            self._recorder, self._watch.memory, self._on_stall, self._voice.on_resume, self._cells.is_at_prompt
        )
        self._warnings = EarlyWarnings(self._watch, storage.claims, self._began, self._wandb.warn)
        self._recorder.on_note = self._warnings.on_note
        self._is_open = True
        for probe in PROBES:
            probe.start(self._watch)
        tell_parent_script()
        os.environ[PARENT] = "script" if self._is_alone else "rank"
        if self._is_alone:
            os.environ[PARENT_FOLDER] = str(storage.folder)
        atexit.register(self._at_exit)
        if (processes := sys.modules.get("multiprocessing.process")) and processes.parent_process():
            # multiprocessing catches its child's exception itself, and a forked child runs no atexit handler.
            sys.modules["multiprocessing.util"].Finalize(None, self._at_exit, exitpriority=0)

    @property
    def _is_job(self) -> bool:
        """A test session or a tool can import torch and never train."""
        return not self._is_alone or self._was_asked_for or bool(self._recorder.events)

    def _on_stall(self, idle: float) -> None:
        if self._is_job:
            self._voice.on_stall(idle)

    def _on_fatal(self) -> None:
        self._storage.hurry()
        self._wandb.look_for_run()

    def _settle(self) -> None:
        if self._is_open:
            self.ending.settle()

    def _detach(self) -> None:
        self._is_open = self.ending.is_on = False
        for probe in PROBES:
            probe.watch = None

    def disown(self) -> None:
        """In a forked child, which has the files but none of the threads."""
        self._detach()
        signals.silence()
        self._wandb.disown()

    def _close(self) -> None:
        self._detach()
        self._recorder.progress += not self.ending.code  # a clean end is progress too, and withdraws a stall
        self._watchdog.stop()

    def abandon(self) -> None:
        """The process has turned out to be a launcher, or another rank than it seemed."""
        self._recorder.keep("exit", {"code": 0})
        self._close()
        signals.silence()
        self._wandb.disown()
        os.environ.pop(PARENT_FOLDER, None)
        if self._recorder.events:
            self._storage.hurry()
            return
        (self._storage.folder / DELEGATED_FILE).write_text(f"{os.getpid()}\n")
        self._storage.discard()

    def _at_exit(self) -> None:
        if not self._is_open:
            return
        try:
            if (self._storage.folder / DELEGATED_FILE).exists() and not self._recorder.events:
                self.abandon()
            else:
                self._finish()
        except KeyboardInterrupt:
            pass
        except Exception as error:
            if os.environ.get(RAISE) and not isinstance(error, OSError):
                raise

    def _finish(self) -> None:
        self.ending.settle()
        if self._warnings.has_stopped_job:
            self.ending.code = 1
        self._watch.note_versions()
        self._recorder.keep("exit", {"code": self.ending.code})
        self._close()
        if not self.ending.code:
            self._voice.withdraw()
        place = self._storage.close()
        if LAUNCH_FOLDER not in os.environ:
            if place != self._storage.target:
                speaker.say_not_copied(self._storage.target.parents[1], place)
            self._speak(str(place))
        if self.ending.code:
            self._wandb.wait_for_owner()

    def _speak(self, place: str) -> None:
        directory = self.header["cwd"]
        if self.ending.code:
            request = speaker.Request("script", place, directory)
            if self._is_job:
                claims = str(self._storage.claims)
                request = speaker.Request("failure", place, directory, self.header["run"], claims, self._began)
            if self.ending.is_code_guessed:  # the real one is written only after this process has run its last line
                speaker.start(replace(request, after_exit=True)).returncode = 0
            else:
                speaker.speak(request)
        elif self.header["rank"] == 0 and self._recorder.events and not self._cells.is_interactive:
            speaker.speak(speaker.Request("success", place, directory))
