"""The shapes that engines have been given, so that a failure can be set against the passes before it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from zerowatch._format.parts import InputHistory

Shapes = tuple[tuple[int | str, Sequence[int]], ...]  # each input's position or name, with its shape
_MOST_DISTINCT = 4096


class InputShapes:
    """Each pass only counts its shapes. They are compared at a failure."""

    def __init__(self) -> None:
        self._passes: dict[tuple[int, Shapes], int] = {}
        self._latest: tuple[int, Shapes] | None = None
        self.latest_tokens = 0
        self._largest: dict[int, Sequence[int]] = {}  # each engine's first input

    def add(self, engine: int, shapes: Shapes) -> list[int] | None:
        """If the first input is the largest so far, it returns the shape that was."""
        if len(self._passes) >= _MOST_DISTINCT:  # "the passes before" are then those since
            self._passes.clear()
        key = self._latest = engine, shapes
        count = self._passes[key] = self._passes.get(key, 0) + 1
        if count > 1 or not shapes:
            return None
        shape = shapes[0][1]
        before = self._largest.setdefault(engine, shape)
        if math.prod(shape) <= math.prod(before):
            return None
        self._largest[engine] = shape
        return list(before)

    def _history(self, engine: int, name: int | str, shape: Sequence[int]) -> InputHistory:
        earlier = []
        passes = 0
        for key, count in list(self._passes.items()):
            count -= 1 if key == self._latest else 0
            if count and key[0] == engine and (given := dict(key[1]).get(name)) is not None:
                earlier.append(list(given))
                passes += count
        smallest = min(earlier, key=math.prod, default=None)
        largest = max(earlier, key=math.prod, default=None)
        return InputHistory(
            name=str(name), shape=list(shape), earlier_passes=passes, smallest=smallest, largest=largest
        )

    def describe_latest(self) -> list[InputHistory]:
        if self._latest is None:
            return []
        engine, shapes = self._latest
        return [self._history(engine, name, shape) for name, shape in shapes[:16]]
