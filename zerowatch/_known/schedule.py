"""A job's schedule, the few steps that stand for it in a rehearsal, and the way back from those."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    batches: int | None  # of one rank, in an epoch. None for a stream
    accumulation: int
    steps: int

    @classmethod
    def of(cls, batches: int | None, accumulation: int, epochs: float, max_steps: int) -> Schedule:
        if max_steps > 0 or batches is None:
            return cls(batches, accumulation, max_steps)
        return cls(batches, accumulation, math.ceil(epochs * math.ceil(batches / accumulation)))

    @property
    def steps_per_epoch(self) -> float:
        return math.inf if self.batches is None else math.ceil(self.batches / self.accumulation)

    @property
    def has_short_window(self) -> bool:
        return self.batches is not None and self.batches % self.accumulation > 0 and self.steps >= self.steps_per_epoch

    def compressed(self) -> Schedule:
        """Two whole windows, a short one if this has one, and a step into the next epoch if this gets there."""
        accumulation = min(self.accumulation, 2)
        if self.batches is None or self.steps < self.steps_per_epoch:
            steps = min(self.steps, 4)
            return Schedule(self.batches and (steps + 1) * accumulation, accumulation, steps)
        windows = min(self.batches // self.accumulation, 3 - self.has_short_window)
        per_epoch = windows + self.has_short_window
        steps = per_epoch + (self.steps > self.steps_per_epoch)
        return Schedule(windows * accumulation + self.has_short_window, accumulation, steps)

    def stretched(self, batches: int) -> Schedule:
        """With whole windows added to the epoch, until it has that many batches."""
        assert self.batches is not None
        windows = math.ceil((batches - self.batches) / self.accumulation)
        return Schedule(self.batches + windows * self.accumulation, self.accumulation, self.steps + windows)

    def real_step(self, step: int, small: Schedule) -> tuple[int, str] | None:
        """The step of this schedule for which one of `small` stands, and what is special about it."""
        if step >= small.steps:
            return self.steps, "when training is over"
        if step == small.steps_per_epoch:
            return int(self.steps_per_epoch), "at the end of the first epoch"
        return None
