"""Early warnings: said at the moment when the recorded state dooms the job or spoils its result."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from zerowatch._console import say
from zerowatch._format import notes
from zerowatch._known.cause import EarlyWarning, LiveJob
from zerowatch._known.causes import all_causes
from zerowatch._record.storage.claims import claim
from zerowatch._record.tracking.context import Context


class EarlyWarnings:
    def __init__(
        self, context: Context, claims: Path, began: float, is_strict: bool, alert: Callable[[str, str], None]
    ) -> None:
        self._context, self._claims, self._began = context, claims, began
        self._is_strict, self._alert = is_strict, alert
        self._unsaid = {code: cause.foresee for code, cause in all_causes().items() if cause.foresee}
        self._latest: dict[type[notes.Note], notes.Note] = {}
        self._versions: dict[str, str] = {}
        world = context.recorder.header.world
        self._job = LiveJob(world, self._versions, context.sites.described, self._latest, self._is_first)
        self._delayed: list[tuple[str, EarlyWarning]] = []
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
        for code, foresee in list(self._unsaid.items()):
            if (warning := foresee(note, self._job)) and self._unsaid.pop(code, None):
                if warning.is_delayed:
                    self._delayed.append((code, warning))
                else:
                    self._warn(code, warning)

    def _is_first(self, word: str) -> bool:
        with contextlib.suppress(OSError):
            return claim(self._claims, self._context.recorder.header.run, word, self._began).is_mine
        return True

    def _warn(self, code: str, warning: EarlyWarning) -> None:
        self._alert(code, f"{warning.what}. Fix: {warning.fix}")
        stops = self._is_strict and warning.stops_strict_job
        if self._is_first(code):
            step = warning.note.at_step if isinstance(warning.note, notes.StepNote) else warning.note.step
            place = f"rank {self._context.rank}, step {step}"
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
