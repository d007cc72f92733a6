"""One process's recording: hot events, notes about everything else, and the tables that both refer to."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from zerowatch._console import say
from zerowatch._format import layout, notes
from zerowatch._format.header import Header, Heartbeat
from zerowatch._format.parts import StepSummary
from zerowatch._format.series import Series, Values
from zerowatch._format.tables import Row
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record import core
from zerowatch._record.storage.files import LineRing, begin_folder, map_new_file
from zerowatch._record.storage.history import LONGEST_PIECE, ClosedChapter, History
from zerowatch._record.storage.series import SeriesFile

_MOST_PINS = 20_000


T = TypeVar("T")


class Recorder:
    def __init__(self, folder: Path, header: Header) -> None:
        self._journal = begin_folder(folder, header)
        self.folder = folder
        self.header = header
        self.step = 0
        self.open_phases: list[int] = []
        self.summary = StepSummary()
        self.progress = 0  # notes that show the job moving although it makes no event
        self.impaired: str | None = None
        self.on_note: Callable[[notes.Note], None] | None = None
        self.on_step: Callable[[int], None] | None = None  # with the step that has ended
        self.tracer = core.new_tracer()
        self.history = History(self.define, self._write_chapter)
        self.emit: Callable[[int], None] = self._emit_first
        self._notes = LineRing(folder / layout.NOTES_FILE, layout.NOTES_BYTES)
        self._status = map_new_file(folder / layout.STATUS_FILE, layout.STATUS_BYTES)
        self._numbers = itertools.count(1)
        self._pinned: set[Hashable] = set()
        self._phases_before: list[int] = []
        self._series: dict[str, SeriesFile[Any]] = {}
        self._side_rings: dict[str, tuple[LineRing, Iterator[int]]] = {}

    @property
    def events(self) -> int:
        ring = self.tracer.ring
        return ring.count if ring else 0

    def _write(self, note: notes.Note) -> bytes:
        note.number = next(self._numbers)
        note.event = self.events
        note.time = round(time.time(), 4)
        line = layout.encode_line(note, note.number)
        self._notes.append(line)
        return line

    def note(self, note: notes.Note, pin: Hashable = None, share: notes.Share = "pins") -> int:
        """Write a note to the ring. The first with each `pin` also goes to the journal, and so is kept for good."""
        note.step = self.step
        line = self._write(note)
        has_room = len(self._pinned) < _MOST_PINS or share == "ending"
        if pin is not None and has_room and (note.KIND, pin) not in self._pinned:
            self._pinned.add((note.KIND, pin))
            self._keep(share, line)
            if self.on_note:
                self.on_note(note)
        return note.number

    def keep(self, note: notes.Note) -> int:
        """Write a note about how the process ends. These have their own share of the journal."""
        return self.note(note, pin=object(), share="ending")

    def define(self, share: notes.Share, row: Row) -> bool:
        """Add a row to one of the journal's tables. False if there is no room."""
        return self._keep(share, layout.encode_line(row))

    def _new_file(self, make: Callable[[], T]) -> T | None:
        if self.impaired:
            return None
        try:
            return make()
        except OSError as error:
            raise_if_interruption(error)
            self._impair(error)
            return None

    def append(self, series: Series[Values], values: Values) -> None:
        file = self._series.get(series.file) or self._new_file(lambda: SeriesFile(self.folder, series))
        if file:
            self._series[series.file] = file
            file.append(values)

    def note_aside(self, name: str, note: notes.Note) -> None:
        """Write a note to one of the side rings, which number their own."""
        if name not in self._side_rings:
            ring = self._new_file(lambda: LineRing(self.folder / name, layout.SIDE_RINGS[name]))
            if ring is None:
                return
            self._side_rings[name] = ring, itertools.count(1)
        ring, numbers = self._side_rings[name]
        note.step = self.step
        note.event = self.events
        note.time = round(time.time(), 4)
        ring.append(layout.encode_line(note, next(numbers)))

    def room(self, share: notes.Share) -> int:
        return self._journal.room[share]

    def note_full(self, table: notes.Table) -> None:
        """From here on, that table's facts are coarser or missing."""
        if (notes.TableFull.KIND, table) not in self._pinned:
            self.note(notes.TableFull(table=table), pin=table, share="ending")

    def cut(self) -> None:
        self.history.cut(self.step)

    def set_step(self, step: int) -> None:
        if step != self.step:
            ended = self.step
            self.step = step
            self.history.cut(ended, end_of_step=True)
            if self.on_step:
                self.on_step(ended)

    def write_heartbeat(self, heartbeat: Heartbeat) -> None:
        heartbeat.impaired = self.impaired
        line = layout.encode_line(heartbeat)
        self._status[:] = line.ljust(layout.STATUS_BYTES, b"\0")

    def _keep(self, share: notes.Share, line: bytes) -> bool:
        if self.impaired:
            return False
        try:
            had_room = self.room(share) > 0
            if self._journal.append(share, line):
                return True
            if had_room:
                self.keep(notes.ShareFull(share=share))
        except OSError as error:
            raise_if_interruption(error)
            self._impair(error)
        return False

    def _impair(self, error: OSError) -> None:
        self.impaired = error.strerror or str(error)
        self.note(notes.Impaired(reason=self.impaired))
        say(f"cannot write to {self.folder} ({self.impaired}); the job goes on, and its recording will have gaps")

    def _write_chapter(self, closed: ClosedChapter, is_new: bool) -> None:
        chapter = notes.Chapter(
            id=closed.number,
            events=[closed.first, closed.end],
            step=closed.step,
            outline=closed.outline,
            lanes=closed.lanes,
            phases=self._phases_before,
            next_phases=self.open_phases,
            next_step=self.step,
            **vars(self.summary),
        )
        self.summary = StepSummary()
        self._phases_before = self.open_phases[:]
        line = self._write(chapter)
        if is_new:
            self._keep("history", line)

    def _emit_first(self, code: int) -> None:
        """A process that never makes an event never pays for the ring."""
        waiting = deque([code], maxlen=LONGEST_PIECE)  # other threads' events, while this one makes the ring
        self.emit = waiting.append
        try:
            memory = map_new_file(self.folder / layout.EVENTS_FILE, layout.EVENT_SLOTS * layout.EVENT.size)
        except OSError as error:
            raise_if_interruption(error)
            self._impair(error)
            return
        ring = core.new_ring(memory, LONGEST_PIECE, self.cut)
        self.history.follow(ring, memory)
        self.emit = ring.emit
        self.tracer.ring = ring
        while waiting:
            ring.emit(waiting.popleft())
