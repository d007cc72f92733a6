"""Tells from tqdm's bars and the trainer's metrics how far training was at any line."""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass

from zerowatch._logs.cleaning import BAR, Line

_EPOCH = re.compile(r"'epoch': *'?(\d{1,6}(?:\.\d{1,20})?)")


@dataclass
class Moment:
    step: int | None = None
    epoch: float | None = None
    steps_after: int = 0
    metrics_after: int = 0


class Progress:
    def __init__(self, lines: list[Line]) -> None:
        self._bar_lines: list[int] = []
        self._steps: list[int] = []
        self._metric_lines: list[int] = []
        self._epochs: list[float] = []
        longest = 0
        for number, line in enumerate(lines):
            # Training has the longest bar with no label. Those of loading and mapping have one.
            if line.is_bar and (bar := BAR.match(line.text)) and not bar["label"] and int(bar["total"]) >= longest:
                longest = int(bar["total"])
                if self._steps[-1:] != [int(bar["step"])]:
                    self._bar_lines.append(number)
                    self._steps.append(int(bar["step"]))
            elif "'epoch'" in line.text and (epochs := _EPOCH.findall(line.text)):
                self._metric_lines.append(number)
                self._epochs.append(float(epochs[-1]))

    def at(self, line: int) -> Moment:
        bars = bisect.bisect_right(self._bar_lines, line)
        metrics = bisect.bisect_right(self._metric_lines, line)
        return Moment(
            step=self._steps[bars - 1] if bars else None,
            epoch=self._epochs[metrics - 1] if metrics else None,
            steps_after=len(self._steps) - bars,
            metrics_after=len(self._epochs) - metrics,
        )
