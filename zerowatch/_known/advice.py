"""Advice is a sentence for people that also knows, for programs, what it asks to change."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# leaf: a class of modules that ZeRO-3 gathers whole. call: an argument of a call in the job's own code.
ChangeKind = Literal["deepspeed", "trainer", "peft", "model", "leaf", "call", "variable", "release", "code"]


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    name: str  # a setting's path, an argument, a variable or a package. For code, a line; empty until that is known
    value: str | int | float | bool | None  # for a release, a version specifier. For code, what to do
    verified: bool | None = None  # None until the job has been run with it


WITHOUT_INIT = Change("call", "zero.Init.enabled", False)
REENTRANT = "checkpoint.use_reentrant"


class Advice(str):
    changes: tuple[Change, ...]

    def __new__(cls, text: str, *changes: Change) -> Advice:
        advice = super().__new__(cls, text)
        advice.changes = changes
        return advice


def changes_of(advice: str) -> tuple[Change, ...]:
    """A plain sentence is about the job's code."""
    return advice.changes if isinstance(advice, Advice) else (Change("code", "", advice),)


def joined(separator: str, parts: Iterable[str]) -> Advice:
    texts = list(parts)
    return Advice(separator.join(texts), *(change for text in texts for change in changes_of(text)))


def either(*options: str | Iterable[str] | None) -> Advice:
    """Joins ways to fix something, leaving out those that do not apply."""
    texts: list[str] = []
    for option in options:
        if isinstance(option, str):
            texts.append(option)
        elif option is not None:
            texts.extend(option)
    return joined("; or ", texts)
