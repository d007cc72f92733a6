"""A symptom is what the user saw. One definition serves both logs and recorded exceptions."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

_SPACE = re.compile(r"\s+")


def squeeze(text: str) -> str:
    """Without white space, a line that a terminal wrapped or a paste flattened reads the same as the original."""
    return _SPACE.sub("", text)


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Patterns are written with their spaces, for people, and matched against squeezed text."""
    return re.compile(pattern.replace(" ", ""))


@dataclass(frozen=True)
class Sighting:
    message: str
    context: str  # the frames that led to it

    @classmethod
    def of(cls, message: str, context: str) -> Sighting:
        return cls(squeeze(message), squeeze(context))

    def shows(self, pattern: str) -> bool:
        return bool(compiled(pattern).search(self.message) or compiled(pattern).search(self.context))


@dataclass(frozen=True)
class Sign:
    """One way in which a symptom shows."""

    message: str
    near: str | None = None  # must also be in the frames or the message, to tell it from a look-alike
    unless: str | None = None

    def matches(self, sighting: Sighting) -> bool:
        return (
            bool(compiled(self.message).search(sighting.message))
            and (self.near is None or sighting.shows(self.near))
            and (self.unless is None or not sighting.shows(self.unless))
        )


@dataclass(frozen=True)
class Symptom:
    code: str
    headline: str  # the text that people search for
    summary: str
    meaning: str
    signs: tuple[Sign, ...]
    fix: str
    wont_help: tuple[str, ...] = ()
