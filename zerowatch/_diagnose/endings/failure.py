"""An exception that ended a rank, with all that was recorded about it."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.shortening import shorten
from zerowatch._diagnose.replay.moment import Moment, moment_at
from zerowatch._diagnose.replay.passes import LastPass, last_pass
from zerowatch._format import notes
from zerowatch._format.layout import REMOVED_MARK
from zerowatch._format.parts import ErrorSummary, Frame, FrameTensor
from zerowatch._known.peer_errors import is_peer_error
from zerowatch._known.symptom import ErrorText
from zerowatch._known.symptoms import identify
from zerowatch._read.names import Names
from zerowatch._read.process import Process


def _is_about_a_peer(exception: ErrorSummary) -> bool:
    return is_peer_error(f"{exception.type}: {exception.message}")


@dataclass
class Failure:
    process: Process
    note: notes.Error  # as it ended the process, with every frame
    origin: notes.Error  # as a probe first saw it, before any clean-up changed its frames
    ranks: list[int] = field(default_factory=list)  # all that failed in the same way
    variants: dict[str, list[int]] = field(default_factory=dict)  # their ranks, by the exact text
    follows_timeout: bool = False  # it came of data that an aborted collective never delivered

    @classmethod
    def of(cls, process: Process, note: notes.Error) -> Failure:
        earlier = process.notes(notes.Error)
        if note.earlier and _is_about_a_peer(note) and not _is_about_a_peer(note.earlier[-1]):
            # Clean-up after the rank's own error ran into peers that were already gone.
            own = note.earlier[-1]
            seen = (other for other in reversed(earlier) if other.message == own.message)
            rebuilt = replace(note, type=own.type, message=own.message, frames=own.frames, earlier=[], first_seen=None)
            note = next(seen, rebuilt)
        origin = next((other for other in earlier if other.number == note.first_seen), note)
        return cls(process, note, origin, [process.rank])

    @property
    def names(self) -> Names:
        return self.process.names

    @property
    def message(self) -> str:
        return self.note.message

    @property
    def frames(self) -> list[Frame]:
        """Outermost first."""
        return self.note.frames

    @property
    def headline(self) -> str:
        return headline(self.note)

    @property
    def is_consequence(self) -> bool:
        """It says only that another rank went away, or never came."""
        return self.follows_timeout or any(map(_is_about_a_peer, (self.note, *self.note.earlier[-1:])))

    @functools.cached_property
    def error_text(self) -> ErrorText:
        context = " ".join(f'File "{frame.file}", line {frame.line}, in {frame.function}' for frame in self.frames)
        return ErrorText.of(f"{self.note.type}: {self.message}", context)

    @functools.cached_property
    def symptom(self) -> str | None:
        symptom = identify(self.error_text)
        return symptom.code if symptom else None

    @functools.cached_property
    def moment(self) -> Moment:
        return moment_at(self.process, self.origin.event, steps_back=1)

    @functools.cached_property
    def last_pass(self) -> LastPass:
        return last_pass(self.process, self.origin.event)

    @property
    def is_in_autograd(self) -> bool:
        """Raised by an operation of the backward pass itself, and not by Python code that the pass had called."""
        innermost = self.frames[-1] if self.frames else None
        if innermost is None or not innermost.library:
            return False
        return innermost.function in ("_engine_run_backward", "backward")

    @property
    def failed_load(self) -> notes.Checkpoint | None:
        """The load that this exception came out of."""
        note = self.process.last(notes.Checkpoint)
        is_its = note and note.failed and note.action == "load" and note.number > self.origin.number
        return note if is_its and self.frames_in("load_checkpoint") else None

    @property
    def is_about_a_state_dict(self) -> bool:
        return bool(
            re.search(r"size mismatch|must match the size|(Missing|Unexpected) key|parameter group", self.message)
        )

    @property
    def is_redacted(self) -> bool:
        """A bundle holds only the known parts of a message, and marks each gap with a number."""
        return REMOVED_MARK in self.message

    @property
    def identity(self) -> Hashable:
        """Equal for ranks that met the same error. Their sizes, addresses and device numbers may differ."""
        place = [(frame.function, frame.line) for frame in self.frames]
        message = "" if self.is_consequence else re.sub(r"0x[0-9a-f]+|(?<![#\d])\d+", "0", self.message)
        return self.note.type, self.is_consequence, message, *place

    def swallowed(self, since: int) -> list[notes.Error]:
        """The other exceptions that passed a probe after position `since`, and before this one."""
        return [
            note
            for note in self.process.notes(notes.Error)
            if since <= note.event and note.number < self.origin.number and note.through
        ]

    def frames_in(self, *functions: str) -> list[Frame]:
        return [frame for frame in self.frames if frame.function in functions]

    def tensors(self, as_first_seen: bool = False) -> Iterator[tuple[Frame, FrameTensor]]:
        """(frame, tensor), from the innermost frame out."""
        frames = self.origin.frames if as_first_seen else self.frames
        return ((frame, tensor) for frame in reversed(frames) for tensor in frame.tensors)

    @property
    def module(self) -> str | None:
        """The innermost module in the traceback or, failing that, in the module trace."""
        named = [frame.module for frame in self.frames if frame.module is not None]
        if named:
            return named[-1]
        return None if self.moment.module is None else self.names.module(self.moment.module).name

    @property
    def model(self) -> str | None:
        if survey := self.note.model:
            return self.names.model(survey.model) or f"{survey.class_} (no engine)"
        return self.names.model(self.names.module(self.moment.module).model)

    def site(self, label: str = "the error") -> Site:
        return Site.of(label, self.note.site)

    def finding(self, summary: str, **details: Any) -> Finding:
        """A finding about this failure, with the plain facts already filled in."""
        facts = {
            "symptom": self.symptom,
            "ranks": self.ranks,
            "step": self.origin.step,
            "modules": [self.module] if self.module else [],
            "sites": [self.site()],
            "model": self.model,
            "phase": self.moment.label,
            "error": self.headline,
        }
        return Finding(summary, **{**facts, **details})

    def add_facts(self, finding: Finding) -> Finding:
        """Turns a finding about a fault into the explanation of this failure."""
        finding.symptom, finding.phase, finding.error = self.symptom, self.moment.label, self.headline
        finding.model = finding.model or self.model
        if finding.step is None:
            finding.step = self.origin.step
        return finding


def headline(exception: ErrorSummary) -> str:
    return shorten(f"{exception.type}: {exception.message}") if exception.message.strip() else exception.type
