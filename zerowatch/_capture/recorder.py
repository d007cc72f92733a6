"""One process's recording: hot events, notes about everything else, and the tables that both refer to."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable
from pathlib import Path

from zerowatch._capture.files import LineRing, begin_folder, map_new_file
from zerowatch._capture.history import LONGEST_PIECE, History
from zerowatch._console import say
from zerowatch._recording import format as fmt
from zerowatch._recording.format import Facts

_MOST_PINS = 20_000


class Recorder:
    def __init__(self, folder: Path, header: Facts) -> None:
        self._journal = begin_folder(folder, header)
        self.folder = folder
        self.header = header
        self.step = 0
        self.open_phases: list[int] = []
        self.summary: Facts = {}  # what the probes want said about the current chapter
        self.progress = 0  # notes that show the job moving although it makes no event
        self.impaired: str | None = None
        self.on_note: Callable[[str, Facts], None] | None = None
        self.history = History(self.define, self._write_chapter)
        self.emit: Callable[[int], None] = self._emit_first
        self._notes = LineRing(folder / fmt.NOTES_FILE, fmt.NOTES_BYTES)
        self._status = map_new_file(folder / fmt.STATUS_FILE, fmt.STATUS_BYTES)
        self._numbers = itertools.count(1)
        self._pinned: set[Hashable] = set()
        self._phases_before: list[int] = []

    @property
    def events(self) -> int:
        return self.history.events_cut + len(self.history.codes)

    def note(self, kind: str, facts: Facts, pin: Hashable = None, share: str = "pins") -> int:
        """Write a note to the ring. The first with each `pin` also goes to the journal, and so is kept for good."""
        number = next(self._numbers)
        facts.update(event=self.events, step=self.step, time=round(time.time(), 4))
        line = fmt.encode_line(number, kind, facts)
        self._notes.append(line)
        if (
            pin is not None
            and (kind, pin) not in self._pinned
            and (len(self._pinned) < _MOST_PINS or share == "ending")
        ):
            self._pinned.add((kind, pin))
            self._keep(share, line)
            if self.on_note:
                self.on_note(kind, facts)
        return number

    def keep(self, kind: str, facts: Facts) -> int:
        """Write a note about how the process ends. These have their own share of the journal."""
        return self.note(kind, facts, pin=object(), share="ending")

    def define(self, share: str, kind: str, facts: Facts) -> bool:
        """Add a row to one of the journal's tables. False if there is no room."""
        return self._keep(share, fmt.encode_line(0, kind, facts))

    def room(self, share: str) -> int:
        return self._journal.room[share]

    def note_full(self, table: str) -> None:
        """From here on, that table's facts are coarser or missing."""
        if ("table-full", table) not in self._pinned:
            self.note("table-full", {"table": table}, pin=table, share="ending")

    def cut(self) -> None:
        self.history.cut(self.step)

    def set_step(self, step: int) -> None:
        if step != self.step:
            ended, self.step = self.step, step
            self.history.cut(ended, end_of_step=True)

    def write_status(self, facts: Facts) -> None:
        line = fmt.encode_line(0, "status", {**facts, "impaired": self.impaired})
        self._status[:] = line.ljust(fmt.STATUS_BYTES, b"\0")

    def _keep(self, share: str, line: bytes) -> bool:
        if self.impaired:
            return False
        try:
            had_room = self.room(share) > 0
            if self._journal.append(share, line):
                return True
            if had_room:
                self.keep("share-full", {"share": share})
        except OSError as error:
            self._impair(error)
        return False

    def _impair(self, error: OSError) -> None:
        self.impaired = error.strerror or str(error)
        self.note("impaired", {"reason": self.impaired})
        say(f"cannot write to {self.folder} ({self.impaired}); the job goes on, and its recording will have gaps")

    def _write_chapter(self, chapter: Facts, is_new: bool) -> None:
        chapter.update(self.summary, phases=self._phases_before, time=round(time.time(), 4))
        chapter.update(next_phases=self.open_phases, next_step=self.step)
        self.summary, self._phases_before = {}, self.open_phases[:]
        line = fmt.encode_line(next(self._numbers), "chapter", chapter)
        self._notes.append(line)
        if is_new:
            self._keep("history", line)

    def _emit_first(self, code: int) -> None:
        """A process that never makes an event never pays for the ring."""
        waiting = deque([code], maxlen=LONGEST_PIECE)  # other threads' events, while this one makes the ring
        self.emit = waiting.append
        try:
            ring = map_new_file(self.folder / fmt.EVENTS_FILE, fmt.EVENT_SLOTS * fmt.EVENT.size)
        except OSError as error:
            self._impair(error)
            return
        counter, piece, now, last_slot = itertools.count(1), self.history.codes, time.time_ns, fmt.EVENT_SLOTS - 1
        # A view for each word: between DeepSpeed's own work the caches are cold, and then `struct` is slower.
        numbers, times, codes, checks = (memoryview(ring).cast("Q")[word::4] for word in range(4))

        def emit(code: int) -> None:
            number, moment = next(counter), now()
            slot = number & last_slot
            numbers[slot] = number
            times[slot] = moment
            codes[slot] = code
            checks[slot] = number ^ code ^ moment
            piece.append(code)
            if len(piece) >= LONGEST_PIECE:
                self.cut()

        self.emit = emit
        while waiting:
            emit(waiting.popleft())
