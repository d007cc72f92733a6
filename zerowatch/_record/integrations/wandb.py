"""Adds health metrics, alerts and findings to the job's own W&B run. It never starts one, nor imports wandb."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from zerowatch._console import say
from zerowatch._format import notes
from zerowatch._format.findings_table import COLUMNS, table_rows
from zerowatch._imports import when_imported
from zerowatch._interruptions import raise_if_interruption, tolerating
from zerowatch._record import explainer
from zerowatch._record.hooks.wrapping import disguise, hide_own_frame
from zerowatch._record.integrations import deepspeed_coordinator, deepspeed_modules, exceptions
from zerowatch._record.storage.location import Storage
from zerowatch._record.storage.report_lock import ReportLock
from zerowatch._record.tracking.context import Context
from zerowatch._settings import OFF, RAISE

_PATIENCE_SECONDS = 8  # for the reader's answer
_LEVELS = {"error": "ERROR", "warning": "WARN"}


class WandbRelay:
    def __init__(self, context: Context, storage: Storage, before_exit: Callable[[], None]) -> None:
        self._context = context
        self._storage = storage
        self._before_exit = before_exit
        self.is_on = os.environ.get("ZEROWATCH_WANDB", "1").strip().lower() not in OFF
        self._known_run: str | None = None
        self._waiting: list[tuple[str, Callable[[], str], str]] = []  # alerts: title, what makes the text, level
        self._alerted: set[str] = set()
        self._sent: object = []
        self._sending = threading.RLock()  # a signal handler may call finish() in the middle of a sending
        self._report_lock = ReportLock(storage.claims, storage.header)
        context.loop.on_event = self._on_event
        when_imported("wandb.sdk.wandb_run", lambda module: self._contained(self._hook_finish, module))

    def _contained(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            if self.is_on:
                action(*arguments)
        except Exception as error:
            raise_if_interruption(error)
            if os.environ.get(RAISE):
                raise
            self.is_on = False
            say(f"W&B reporting is off (it raised {type(error).__name__}: {error}); the job goes on")

    def _hook_finish(self, module: Any) -> None:
        original = module.Run._finish  # `finish()` and the end of a `with` block both call it

        def finish(run: Any, *args: Any, **kwargs: Any) -> Any:
            if self._context.recorder.events:
                exit_code = args[0] if args else kwargs.get("exit_code")
                if exit_code:
                    self._contained(self._note_failure, sys.exc_info()[1])
                self.send_findings()
            try:
                return original(run, *args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                raise
            finally:
                self._contained(self._report_lock.release)

        module.Run._finish = disguise(finish, original)

    def _note_failure(self, error: BaseException | None) -> None:
        """The run is closed as failed before its exception reaches the top, and after that nothing can be sent.

        The reader disregards this ending if the job trains on, or exits with code 0.
        """
        if not isinstance(error, Exception) or self._current_run() is None:
            return
        number = exceptions.probe.run(exceptions.Exceptions.record, notes.PrintedError, error, "wandb", is_fatal=True)
        if number is not None:
            self._context.recorder.note(notes.EndedBy(exception=number, what="process"))

    def _current_run(self) -> Any:
        run = getattr(sys.modules.get("wandb"), "run", None)
        if run is None or getattr(run, "disabled", False):
            return None
        if run.id != self._known_run:
            self._known_run = run.id
            self._context.recorder.note(notes.Wandb(id=run.id, project=run.project, entity=run.entity), pin=run.id)
            atexit.register(self._at_exit)  # after wandb registered its own, so this runs first
            if self._report_lock.take():
                self._watch_for_failed_ranks()
        while self._waiting:
            title, text, level = self._waiting.pop(0)
            run.alert(title=title[:64], text=text()[:4000], level=level, wait_duration=0)
        return run

    def _at_exit(self) -> None:
        self._contained(self._before_exit)
        self.send_findings()

    def _watch_for_failed_ranks(self) -> None:
        with tolerating(RuntimeError):  # Python 3.12 starts none at exit, where the main thread does the sending anyway
            threading.Thread(
                target=self._contained, args=(self._report_failed_rank,), name="zerowatch-wandb", daemon=True
            ).start()

    def _report_failed_rank(self) -> None:
        """Report another rank's failure, although this rank's main thread may be stuck in a collective."""
        while self._report_lock.is_held and not self._report_lock.is_awaited:
            time.sleep(1)
        if self._report_lock.is_held:
            self.send_findings()
            time.sleep(1)  # for wandb to pass it on
            if threading.main_thread().is_alive():  # else this rank is ending too, and wandb has yet to close the run
                self._report_lock.release()

    def wait_for_owner(self) -> None:
        """In a failing rank: give the rank that owns the run the time to report it."""
        if self.is_on and self._known_run is None:
            self._report_lock.wait()

    def disown(self) -> None:
        self.is_on = False
        self._report_lock.release()

    def look_for_run(self) -> None:
        self._contained(self._current_run)

    def _queue(self, label: str, text: Callable[[], str], level: str) -> None:
        if (title := f"zerowatch: {label}") not in self._alerted:
            self._alerted.add(title)
            self._waiting.append((title, text, level))

    def _queue_finding(self, finding: dict[str, Any]) -> None:
        text = f"{finding['summary']} (step {finding['step']}). Fix: {finding['fix']}"
        code = finding["cause"] or finding["symptom"] or "unknown"
        if finding["provisional"]:
            self._queue(f"note[{code}]", lambda: f"The job has stalled, and may yet go on: {text}", "WARN")
        else:
            self._queue(f"{finding['severity']}[{code}]", lambda: text, _LEVELS[finding["severity"]])

    def warn(self, code: str, text: Callable[[], str]) -> None:
        """A warning at the start of training waits for the run, which the trainer's callback has yet to start."""
        self._queue(f"warning[{code}]", text, "WARN")
        self.look_for_run()

    def _on_event(self, event: str) -> None:
        if event in ("on_log", "on_epoch_begin", "on_engine_step"):
            self._contained(self._log_health if event == "on_log" else self._current_run)

    def _log_health(self) -> None:
        run = self._current_run()
        if run is None:
            return
        memory = self._context.memory.use()
        metrics = {"host_memory_gib": memory.resident / 2**30}
        if memory.device:
            metrics["device_memory_gib"] = memory.device / 2**30
        if coordinators := deepspeed_coordinator.probe.state:
            metrics["traces_dropped"] = coordinators.traces_dropped
        if modules := deepspeed_modules.probe.state:
            metrics["unprefetched_seconds"] = modules.unprefetched_seconds
        # Uncommitted, they join the row that the trainer logs next, and the step axis does not move.
        run.log({f"zerowatch/{name}": value for name, value in metrics.items()}, commit=False)

    def send_findings(self) -> None:
        self._contained(self._send_findings)

    def _send_findings(self) -> None:
        if self._sending.acquire(timeout=_PATIENCE_SECONDS):
            try:
                if (run := self._current_run()) is not None:
                    self._send_findings_to(run)
            finally:
                self._sending.release()

    def _send_findings_to(self, run: Any) -> None:
        request = explainer.Request.about("findings", self._storage.flush(), self._storage.header)
        answer = explainer.ask(request, _PATIENCE_SECONDS)
        if not answer or run is not self._current_run():
            return
        findings = json.loads(answer)
        if (rows := table_rows(findings)) == self._sent:
            return
        self._sent = rows
        for finding in findings:  # in the JSON form that docs/reference.md describes
            if finding["severity"] != "info":
                self._queue_finding(finding)
        self._current_run()
        # The summary takes it at once. A history row would wait for a next step that may never come.
        run.summary["zerowatch/findings"] = sys.modules["wandb"].Table(columns=list(COLUMNS), data=rows)
