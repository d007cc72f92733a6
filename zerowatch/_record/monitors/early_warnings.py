"""Early warnings: said at the moment when the recorded state dooms the job or spoils its result."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from zerowatch._console import say
from zerowatch._format import notes
from zerowatch._interruptions import tolerating
from zerowatch._known.warning import EarlyWarning, LiveJob
from zerowatch._known.warnings import all_warnings
from zerowatch._record.storage.claims import claim
from zerowatch._record.tracking.context import Context
from zerowatch._settings import sends_all_to_wandb

Alert = Callable[[str, Callable[[], str]], None]  # gets a cause's code, and what makes the text


class EarlyWarnings:
    def __init__(self, context: Context, claims: Path, began: float, is_strict: bool, alert: Alert) -> None:
        self._context = context
        self._claims = claims
        self._began = began
        self._is_strict = is_strict
        self._alert = alert
        self._unsaid = all_warnings()
        self._latest: dict[type[notes.Note], notes.Note] = {}
        self._versions: dict[str, str] = {}
        world = context.recorder.header.world
        is_first = functools.cache(self._is_first)  # a cause is asked again for its alert, and must answer alike
        self._job = LiveJob(world, self._versions, context.sites.described, self._latest, is_first)
        self._delayed: list[tuple[str, EarlyWarning, Callable[[], str]]] = []
        self.has_stopped_job = False

    def say_delayed(self) -> None:
        while self._delayed:
            self._warn(*self._delayed.pop())

    def end(self) -> None:
        """The process exits, and the explanation follows."""
        self._unsaid.clear()

    def on_note(self, note: notes.Note) -> None:
        self._latest[type(note)] = note
        if isinstance(note, notes.Versions):
            self._versions.update(note.versions)
        for code, warn in list(self._unsaid.items()):
            if (warning := warn(note, self._job)) and self._unsaid.pop(code, None):
                alert_text = functools.partial(self._alert_text, code, note, dict(self._latest))
                if warning.is_delayed:
                    self._delayed.append((code, warning, alert_text))
                else:
                    self._warn(code, warning, alert_text)

    def _alert_text(self, code: str, note: notes.Note, latest: dict[type[notes.Note], notes.Note]) -> str:
        """An alert is published, so its cause words it anew from what a bundle would hold."""
        from zerowatch._sharing.filter import Filter  # only a rank that sends an alert pays for it

        names = [name for model in list(self._context.models.by_root.values()) for name in model.names]
        share = Filter([self._context.recorder.header], names, sends_all_to_wandb()).record
        job = replace(
            self._job,
            sites={number: share(site) for number, site in list(self._job.sites.items())},
            latest={kind: share(other) for kind, other in latest.items()},
        )
        warning = all_warnings()[code](share(note), job)
        return f"{warning.what}. Fix: {warning.fix}" if warning else code

    def _is_first(self, word: str) -> bool:
        with tolerating(OSError):
            return claim(self._claims, self._context.recorder.header.run, word, self._began).is_mine
        return True

    def _warn(self, code: str, warning: EarlyWarning, alert_text: Callable[[], str]) -> None:
        self._alert(code, alert_text)
        stops = self._is_strict and warning.stops_strict_job
        if self._is_first(code):
            step = warning.note.at_step if isinstance(warning.note, notes.StepNote) else warning.note.step
            place = f"rank {self._context.rank}, step {step}"
            if isinstance(warning.note, notes.StepNote) and self._context.loop.has_trainer:
                place += f" (logged as step {step + 1})"
            if frames := self._context.sites[warning.note.site].frames:
                place += f", at {os.path.basename(frames[0].file)}:{frames[0].line}"
            lines = [f"warning[{code}]: {warning.what}", place, f"fix: {warning.fix}"]
            if stops:
                lines.append("ZEROWATCH_STRICT is set, so the job stops here.")
            say(*lines)
        if stops:
            self.has_stopped_job = True
            self._context.recorder.keep(notes.StrictStop(cause=code))
            raise SystemExit(1)  # not an Exception, which the job might catch and skip
