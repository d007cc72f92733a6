from __future__ import annotations

import functools
import weakref
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Attached(Generic[T]):
    """Our own data about someone else's objects, by identity, gone when they are."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, owner: Any) -> T | None:
        entry = self.entries.get(id(owner))
        return None if entry is None else entry[1]

    def put(self, owner: Any, value: T) -> T:
        key = id(owner)
        entries = self.entries
        # No Python in the callback: an exception that a signal handler raised there would be ignored.
        entries[key] = weakref.ref(owner, functools.partial(entries.pop, key)), value
        return value

    def items(self) -> list[tuple[Any, T]]:
        pairs = ((reference(), value) for reference, value in list(self.entries.values()))
        return [(owner, value) for owner, value in pairs if owner is not None]
