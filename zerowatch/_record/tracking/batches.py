"""Which batch the job is working on. Loaders draw ahead, so that is not always the latest that was drawn."""

from __future__ import annotations

import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from zerowatch._format import layout, notes
from zerowatch._format.parts import Batch, DataKind
from zerowatch._record.storage.recorder import Recorder

_MOST_ROWS = 256
_MOST_AHEAD = 8


class Drawn(NamedTuple):
    position: int
    rows: list[int] | None  # in the order of the batch, with their repeats. None for a stream


@dataclass(eq=False)
class Epoch:
    """One pass of a loader over its data."""

    data: DataKind
    is_trainers: bool = False
    looks_ahead: bool = False  # as accelerate's loaders do, by one batch, to know the last
    skipped: int = 0  # batches that it draws and drops, at a resume
    drawn: int = 0
    waiting: Drawn | None = None
    latest: deque[Drawn] = field(default_factory=lambda: deque(maxlen=_MOST_AHEAD))
    lead: int = 0  # how many the loop drew before it used the first
    has_begun: bool = False


class Batches:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._current: Batch | None = None
        self._epoch: Epoch | None = None  # of the current one
        self._step = 0
        self._taken = 0  # in that step
        self.order: list[int] = []  # the current one's rows, with their repeats
        self.awaits_backward = False  # a batch that is drawn now is for the next pass
        self._for_trainer: deque[tuple[Epoch, Drawn]] = deque()
        self._is_trainer_in_step = True  # it has used each batch in the step in which it drew it
        self._events = -1  # at the latest draw
        self._unused: list[Epoch] = []  # of the batches that were drawn with nothing run in between

    @property
    def current(self) -> Batch | None:
        return self._current if self._step == self._recorder.step else None

    def _take_up(self, epoch: Epoch, among: list[Drawn], is_exact: bool = True, is_unloaded: bool = False) -> None:
        if self._recorder.header.is_rehearsal:  # its data is a choice of the rows, with other numbers
            return
        if self._step != self._recorder.step or self._epoch is not epoch:
            self._step = self._recorder.step
            self._taken = 0
        rows = list(dict.fromkeys(itertools.chain.from_iterable(drawn.rows or () for drawn in among)))
        last = among[-1] if among else epoch.latest[-1]
        self._current = Batch(
            data="stream" if last.rows is None else epoch.data,
            position=last.position,
            micro_batch=self._taken,
            rows=rows[:_MOST_ROWS],
            count=len(rows),
            is_exact=is_exact,
            is_unloaded=is_unloaded,
        )
        self._recorder.note_aside(layout.ROWS_FILE, notes.Rows(**vars(self._current)))
        self._epoch = epoch
        self._taken += 1
        self.order = (last.rows or []) if is_exact else []

    def _hand_to_loop(self, epoch: Epoch, drawn: Drawn) -> None:
        """A loop that draws several batches before it runs anything may be using any of them."""
        if self._recorder.events != self._events:
            self._events = self._recorder.events
            epoch.has_begun = bool(epoch.latest)
            self._unused.clear()
        if len(self._unused) <= _MOST_AHEAD:
            self._unused.append(epoch)
        epoch.latest.append(drawn)
        if not epoch.has_begun:
            epoch.lead += 1
        if self.awaits_backward:
            epoch.lead = max(epoch.lead, 2)
        # A longer lead is a resume that skips batches. The loop may still be one ahead.
        window = max(len(self._unused), epoch.lead if epoch.lead <= _MOST_AHEAD else 2)
        is_known = window <= _MOST_AHEAD and all(other is epoch for other in self._unused)
        self._take_up(epoch, list(epoch.latest)[-window:] if is_known else [], is_exact=window == 1)

    def draw(self, epoch: Epoch, rows: list[int] | None, has_ended: bool = False) -> None:
        drawn = None if has_ended else Drawn(epoch.drawn, rows)
        epoch.drawn += 1
        if epoch.looks_ahead:
            drawn, epoch.waiting = epoch.waiting, drawn
        if drawn is None:
            if has_ended:
                self.end(epoch)
        elif drawn.position < epoch.skipped:
            return
        elif epoch.is_trainers:
            self._for_trainer.append((epoch, drawn))
        elif not (self.current and self._epoch and self._epoch.is_trainers):  # a second loader, inside its step
            self._hand_to_loop(epoch, drawn)

    def fail_to_draw(self, epoch: Epoch, rows: list[int] | None) -> None:
        self._take_up(epoch, [Drawn(epoch.drawn, rows)], is_unloaded=True)
        epoch.drawn += 1

    def end(self, epoch: Epoch | None) -> None:
        if epoch is self._epoch:
            self._current = None

    def begin_trainer_epoch(self) -> None:
        self._for_trainer.clear()
        self._is_trainer_in_step = True

    def begin_trainer_micro_batch(self, most: int) -> None:
        """A Trainer draws a whole step's batches, of which there are `most`, and then takes them in turn."""
        self._current = None
        self._is_trainer_in_step &= 0 < len(self._for_trainer) <= most
        if self._is_trainer_in_step:
            epoch, drawn = self._for_trainer.popleft()
            self._take_up(epoch, [drawn])

    def end_trainer_step(self) -> None:
        self._current = None
        self._is_trainer_in_step &= not self._for_trainer
        self._for_trainer.clear()
