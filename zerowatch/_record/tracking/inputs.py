"""The shapes that engines have been given, so that a failure can be set against the passes before it."""

from __future__ import annotations

import math

from zerowatch._format.parts import InputHistory

_MOST_INPUTS = 32


class InputShapes:
    def __init__(self) -> None:
        self._by_name: dict[tuple[int, str], InputHistory] = {}
        self.latest: list[InputHistory] = []

    def update(self, engine: int, shapes: list[tuple[str, list[int]]]) -> None:
        self.latest = []
        for name, shape in shapes:
            history = self._by_name.get((engine, name))
            if history is None:
                history = InputHistory(name=name, shape=shape, earlier_passes=0, smallest=None, largest=None)
                if len(self._by_name) < _MOST_INPUTS:
                    self._by_name[engine, name] = history
            else:
                previous, history.shape = history.shape, shape
                history.earlier_passes += 1
                history.smallest = min(history.smallest or previous, previous, key=math.prod)
                history.largest = max(history.largest or previous, previous, key=math.prod)
            self.latest.append(history)
