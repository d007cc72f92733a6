"""A recording process, from its first fact to its last word."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from zerowatch._format import notes
from zerowatch._format.layout import DELEGATED_FILE, GUARD_EXIT_CODE, HEADER_FILE
from zerowatch._interruptions import raise_if_interruption, tolerating
from zerowatch._record import explainer
from zerowatch._record.integrations import deepspeed_curves, torch_collectives, usage
from zerowatch._record.integrations.ipython import Cells
from zerowatch._record.integrations.wandb import WandbRelay
from zerowatch._record.monitors import crash_dumps
from zerowatch._record.monitors.early_warnings import EarlyWarnings
from zerowatch._record.monitors.pauses import Pauses
from zerowatch._record.monitors.stalls import StallReporter
from zerowatch._record.monitors.threads import all_stacks
from zerowatch._record.monitors.watchdog import Watchdog
from zerowatch._record.monitors.withdrawal import Withdrawal
from zerowatch._record.session.ending import Ending
from zerowatch._record.session.identity import Place, describe_process, launched_rank
from zerowatch._record.session.inheritance import announce_rank, leave_parent
from zerowatch._record.session.probes import PROBES
from zerowatch._record.storage.location import Storage
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.context import Context
from zerowatch._settings import LAUNCH_FOLDER, PARENT_FOLDER, RAISE, Settings

_GUARD_GRACE_SECONDS = 1  # for the other ranks to note it too, before they lose this one


class RankSession:
    def __init__(self, place: Place | None, was_asked_for: bool) -> None:
        leave_parent(is_launcher=False)
        settings = Settings.from_environment()
        self._storage = storage = Storage(*describe_process(settings, "rank", place))
        self.header = storage.header
        self._recorder = Recorder(storage.folder, self.header)
        is_first_on_host = self.header.environment.get("LOCAL_RANK", "0") == "0"
        storage.start(settings.keep_runs if is_first_on_host else 0)
        self._is_alone = self.header.world == 1 and launched_rank() is None
        self._was_asked_for = was_asked_for
        self._began = (storage.folder / HEADER_FILE).stat().st_mtime  # by the file system's clock, as claims are
        self._context = Context(self._recorder)
        self._wandb = WandbRelay(self._context, storage, self._settle)
        crash_dumps.write_to(storage.folder)
        self._cells = Cells(self._context, storage, self._wandb.send_findings)
        self.ending = Ending(self._recorder, self._on_fatal, self._cells.is_interactive)
        self._withdrawal = Withdrawal()
        self._stalls = StallReporter(storage, self._wandb.send_findings, self._withdrawal.on_verdict)
        self._guards = settings.guards
        self._guard_lock = threading.Lock()
        self._pauses = Pauses(self._context, storage, settings.guards, self._on_deadlock, self._withdrawal.on_verdict)
        self._watchdog = Watchdog(
            self._recorder,
            self._context.memory,
            self._on_idle,
            self._on_stall,
            self._stalls.on_resume,
            self._cells.is_at_prompt,
        )
        self._warnings = EarlyWarnings(self._context, storage.claims, self._began, settings.strict, self._wandb.warn)
        self._recorder.on_note = self._warnings.on_note
        self._context.loop.before_step = self._warnings.say_delayed
        self._is_open = True
        for probe in PROBES:
            probe.start(self._context)
        announce_rank(storage.folder, self._is_alone)
        atexit.register(self._at_exit)
        if (processes := sys.modules.get("multiprocessing.process")) and processes.parent_process():
            # multiprocessing catches its child's exception itself, and a forked child runs no atexit handler.
            sys.modules["multiprocessing.util"].Finalize(None, self._at_exit, exitpriority=0)

    @property
    def _only_started_a_job(self) -> bool:
        return not self._recorder.events and (self._storage.folder / DELEGATED_FILE).exists()

    @property
    def _is_job(self) -> bool:
        """A test session or a tool can import torch and never train."""
        if self._only_started_a_job:
            return False
        return not self._is_alone or self._was_asked_for or bool(self._recorder.events)

    def _on_idle(self, idle: float) -> None:
        self._pauses.on_idle(idle)
        self._withdrawal.on_idle(idle)

    def _on_stall(self, idle: float) -> None:
        if self._is_job:
            self._stalls.on_stall(idle)

    def _on_deadlock(self, idle: float) -> None:
        """It is proved, and has been explained."""
        if self._guards:
            with self._guard_lock:
                self._exit_by_guard(idle)
        else:
            self._wandb.send_findings()

    def _exit_by_guard(self, idle: float) -> None:
        """The main thread may never return, so no exit handler can run."""
        # If the main thread is here, it has left the place where it waited, and its stack would mislead.
        if threading.current_thread() is not threading.main_thread():
            self._recorder.note(notes.Stall(idle=round(idle, 1), threads=all_stacks()))
        self._recorder.keep(notes.GuardStop())
        self._wandb.send_findings()
        time.sleep(_GUARD_GRACE_SECONDS)
        self._recorder.keep(notes.Exit(code=GUARD_EXIT_CODE))
        self._storage.close()
        self._wandb.wait_for_owner()
        for stream in (sys.stdout, sys.stderr):
            with tolerating(Exception):
                stream.flush()
        os._exit(GUARD_EXIT_CODE)

    def _on_fatal(self) -> None:
        self._storage.hurry()
        self._wandb.look_for_run()
        if self._guards:
            self._pauses.look_once_more()

    def _settle(self) -> None:
        if self._is_open:
            self.ending.settle()

    def _detach(self) -> None:
        self._is_open = self.ending.is_on = self._cells.is_on = False
        for probe in PROBES:
            probe.stop()

    def disown(self) -> None:
        """In a forked child, which has the files but none of the threads."""
        self._detach()
        crash_dumps.silence()
        self._wandb.disown()

    def _close(self) -> None:
        self._detach()
        if not self.ending.code:  # a clean end is progress too, and withdraws a stall
            self._recorder.progress += 1
        self._watchdog.stop()

    def abandon(self) -> None:
        """The process has turned out to be a launcher, or another rank than it seemed."""
        self._recorder.keep(notes.Exit(code=0))
        self._close()
        crash_dumps.silence()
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
            if self._only_started_a_job:
                self.abandon()
            else:
                self._finish()
        except KeyboardInterrupt:
            pass
        except Exception as error:
            raise_if_interruption(error)
            if os.environ.get(RAISE) and not isinstance(error, OSError):
                raise

    def _finish(self) -> None:
        self.ending.settle()
        self._warnings.end()
        deepspeed_curves.probe.run(deepspeed_curves.Curves.write_finished)
        usage.probe.run(usage.Usage.close)
        if self._warnings.has_stopped_job:
            self.ending.code = 1
        self._context.note_versions()
        self._recorder.keep(notes.Exit(code=self.ending.code))
        is_comparable = torch_collectives.probe.state is not None
        self._close()
        self._pauses.note_exit(is_comparable)
        if not self.ending.code:
            self._withdrawal.withdraw()
        place = self._storage.close()
        if LAUNCH_FOLDER not in os.environ:
            if place != self._storage.target:
                explainer.say_not_copied(self._storage.target.parents[1], place)
            self._explain(place)
        if self.ending.code:
            self._wandb.wait_for_owner()

    def _explain(self, place: Path) -> None:
        if not self.ending.code:
            if self.header.rank == 0 and self._recorder.events and not self._cells.is_interactive:
                explainer.explain(explainer.Request.about("success", place, self.header))
            return
        request = explainer.Request.about("script", place, self.header)
        if self._is_job:
            request = replace(request, trigger="failure", claims=str(self._storage.claims), since=self._began)
        if self.ending.is_code_guessed:  # the real one is written only after this process has run its last line
            explainer.start(replace(request, after_exit=True)).returncode = 0
        else:
            explainer.explain(request)
