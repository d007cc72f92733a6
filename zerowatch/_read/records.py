"""What one process wrote, by type. Little stays in memory, so that a thousand of these can be open at once."""

from __future__ import annotations

import functools
import json
import time
from typing import Any, TypeVar

from zerowatch._format import layout, notes
from zerowatch._format.header import CopyMark, Header, Heartbeat
from zerowatch._format.liveness import is_alive
from zerowatch._format.record import Line, from_json
from zerowatch._format.tables import NumberedRow, Row
from zerowatch._read.files import Events, Folder, read_bytes, read_events
from zerowatch._read.lines import Lines, Texts, read_lines

_Line = TypeVar("_Line", bound=Line)
_Note = TypeVar("_Note", bound=notes.Note)
_Row = TypeVar("_Row", bound=Row)
_NumberedRow = TypeVar("_NumberedRow", bound=NumberedRow)

_RECENT = 8
_RECENT_EVENTS = 1 << 15
_HEARTBEAT_GRACE_SECONDS = 30
_NO_HEARTBEAT = Heartbeat(time=0, idle=0, events=0, ended=False)


@functools.lru_cache(maxsize=8)
def _ring_lines(records: Records) -> Lines:
    return read_lines(records.folder, layout.NOTES_FILE)


@functools.lru_cache(maxsize=4)
def _ring_events(records: Records) -> Events:
    return read_events(records.folder)


@functools.lru_cache(maxsize=1 << 16)
def _shared_text(text: bytes) -> bytes:
    return text


@functools.lru_cache(maxsize=1 << 16)
def _shared_row(kind: type, text: bytes) -> Any:
    return from_json(kind, json.loads(text))


def _parse(kind: type[_Note], texts: Texts) -> list[_Note]:
    parsed = []
    for number, text in sorted(dict(texts).items()):
        note = from_json(kind, json.loads(text))
        note.number = number
        parsed.append(note)
    return parsed


class Records:
    def __init__(self, folder: Folder, header: Header) -> None:
        self.folder = folder
        self.header = header
        self.rank = header.rank
        self.host = header.host
        self.started = header.started
        self._journal: dict[str, Texts] | None = None
        self._recent: dict[str, Texts] = {}
        self._counts: dict[str, int] = {}
        self._tables: dict[str, dict[int, Any]] = {}
        self._newest_note = 0

    def load(self) -> dict[str, Texts]:
        if self._journal is not None:
            return self._journal
        # In this order, a running job's journal names everything that the rings mention.
        self.is_running  # noqa: B018
        ring = _ring_lines(self)
        events = read_events(self.folder, _RECENT_EVENTS)
        journal = read_lines(self.folder, layout.JOURNAL_FILE)
        self._journal = {kind: journal.texts(kind) for kind in journal.rows}
        self.share_rows()
        self._recent = {kind: ring.texts(kind, _RECENT) for kind in ring.rows}
        self._counts = {kind: ring.count(kind) for kind in ring.rows}
        self._newest_note = max(ring.newest, journal.newest)
        self._digest(ring, journal, events)
        return self._journal

    def share_rows(self) -> None:
        """Keeps one copy of a table row that a thousand ranks all hold."""
        for texts in self.load().values():
            texts[:] = [(number, text if number else _shared_text(text)) for number, text in texts]

    def _digest(self, ring: Lines, journal: Lines, events: Events) -> None:
        """Called once, while the lines and the latest events are in memory."""

    def ring_events(self) -> Events:
        return _ring_events(self)

    def pinned(self, kind: type[_Note]) -> list[_Note]:
        """The first note of a kind from each call site. These are never overwritten."""
        return _parse(kind, self.load().get(kind.KIND, []))

    def recent(self, kind: type[_Note]) -> list[_Note]:
        pinned = self.load().get(kind.KIND, [])
        return _parse(kind, pinned[-_RECENT:] + self._recent.get(kind.KIND, []))[-_RECENT:]

    def last(self, kind: type[_Note]) -> _Note | None:
        texts = self.load().get(kind.KIND, [])[-1:] + self._recent.get(kind.KIND, [])[-1:]
        return _parse(kind, [max(texts)])[0] if texts else None

    def oldest_note(self) -> notes.Note | None:
        """The oldest that the ring still holds. None if it has overwritten none."""
        ring = _ring_lines(self)
        oldest = min((ring.texts(kind)[0] for kind in ring.rows), default=None)
        if oldest is None or oldest[0] == 1:
            return None
        return _parse(notes.Note, [oldest])[0]

    def notes(self, kind: type[_Note]) -> list[_Note]:
        """Every surviving note of a kind, oldest first: the pinned ones, and those still in the ring."""
        pinned = self.load().get(kind.KIND, [])
        if self._counts.get(kind.KIND, 0) <= _RECENT:
            return _parse(kind, pinned + self._recent.get(kind.KIND, []))
        in_ring = _ring_lines(self).texts(kind.KIND)
        return _parse(kind, pinned + [text for text in in_ring if text[0] <= self._newest_note])

    def aside(self, name: str, kind: type[_Note]) -> list[_Note]:
        """The notes that a side ring still holds, oldest first."""
        return _parse(kind, read_lines(self.folder, name).texts(kind.KIND))

    def rows(self, kind: type[_Row]) -> list[_Row]:
        row_type: type = kind
        return [_shared_row(row_type, text) for _, text in self.load().get(kind.KIND, [])]

    def table(self, kind: type[_NumberedRow]) -> dict[int, _NumberedRow]:
        if kind.KIND not in self._tables:
            self._tables[kind.KIND] = {row.id: row for row in self.rows(kind)}
        return self._tables[kind.KIND]

    def text(self, name: str) -> str:
        return read_bytes(self.folder, name, 4 << 20).decode(errors="replace")

    def _only_line(self, name: str, kind: type[_Line]) -> _Line | None:
        texts = read_lines(self.folder, name).texts(kind.KIND)
        return from_json(kind, json.loads(texts[0][1])) if texts else None

    @functools.cached_property
    def heartbeat(self) -> Heartbeat:
        return self._only_line(layout.STATUS_FILE, Heartbeat) or _NO_HEARTBEAT

    @property
    def has_heartbeat(self) -> bool:
        return self.heartbeat != _NO_HEARTBEAT

    @functools.cached_property
    def _copy_mark(self) -> CopyMark:
        return self._only_line(layout.COPY_FILE, CopyMark) or CopyMark(time=0, final=False)

    @functools.cached_property
    def is_running(self) -> bool:
        alive = self.header.was_running if self.header.is_bundled else is_alive(self.header)
        if alive is not None:
            return alive
        if self.heartbeat.ended or self._copy_mark.final:
            return False
        # A copier reports only while its process lives, which shows life even where the heartbeat cannot run.
        silence = time.time() - max(self.heartbeat.time, self._copy_mark.time)
        return silence < _HEARTBEAT_GRACE_SECONDS + self.header.copy_seconds

    @property
    def has_run_here(self) -> bool:
        """Then it is known whether it still runs. A bundle keeps what was known when it was made."""
        return self.header.is_bundled or is_alive(self.header) is not None

    @property
    def is_lagging_copy(self) -> bool:
        """The process writes to local storage, and may have got further there than this copy shows."""
        is_copy = self.header.local not in (None, str(self.folder))
        return is_copy and not self._copy_mark.final

    @property
    def last_seen(self) -> float:
        return float(max(self.started, self.heartbeat.time))
