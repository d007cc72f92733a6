"""One process's recording. Little stays in memory, so that a thousand of these can be open at once."""

from __future__ import annotations

import functools
import json
import time

from zerowatch._errors import UnreadableInput
from zerowatch._recording import format as fmt
from zerowatch._recording.damage import find_damage
from zerowatch._recording.files import (
    Events,
    Folder,
    Lines,
    parse_row,
    read_bytes,
    read_events,
    read_lines,
    shared,
)
from zerowatch._recording.format import Facts
from zerowatch._recording.liveness import is_alive
from zerowatch._recording.names import Names
from zerowatch._recording.stream import Stream

NEVER_ATTACHED = "its library was never imported"
_RECENT = 8
_HEARTBEAT_GRACE_SECONDS = 30
_HEADER_TYPES = {
    "role": str,
    "run": str,
    "launch": str,
    "rank": int,
    "world": int,
    "host": str,
    "pid": int,
    "started": float,
}


def read_header(folder: Folder) -> Facts | None:
    """The journal's first line has a checksum, so it is believed before `process.json`. None if both are lost."""
    candidates = []
    try:
        with (folder / fmt.JOURNAL_FILE).open("rb") as journal:
            if parts := fmt.split_line(journal.readline(1 << 16).rstrip(b"\n")):
                candidates.append(parts[2])
    except Exception:
        pass
    headers = []
    for text in (*candidates, read_bytes(folder, fmt.HEADER_FILE)):
        try:
            header = json.loads(text)
        except (ValueError, RecursionError):
            continue
        if not isinstance(header, dict) or not isinstance(header.get("format"), int):
            continue
        if header["format"] > fmt.VERSION:
            raise UnreadableInput(
                f"{folder} is in recording format {header['format']}, which is newer than this zerowatch can read "
                f"(up to {fmt.VERSION}). Upgrade zerowatch."
            )
        if (
            all(isinstance(header.get(key), kind) for key, kind in _HEADER_TYPES.items())
            and 0 < header["world"] < 1 << 20
        ):
            headers.append(header)
    return headers[0] if headers else None


@functools.lru_cache(maxsize=8)
def _ring_lines(process: Process) -> Lines:
    return read_lines(process.folder, fmt.NOTES_FILE)


@functools.lru_cache(maxsize=4)
def _ring_events(process: Process) -> Events:
    return read_events(process.folder)


def _parse(rows: list[tuple[int, bytes]]) -> list[Facts]:
    return [{**json.loads(text), "number": number} for number, text in sorted(dict(rows).items())]


class Process:
    def __init__(self, folder: Folder, header: Facts) -> None:
        self.folder, self.header = folder, header
        self.rank: int = header["rank"]
        self.host: str = header["host"]
        self.started: float = header["started"]
        self._journal: dict[str, list[tuple[int, bytes]]] | None = None
        self._recent: dict[str, list[tuple[int, bytes]]] = {}
        self._counts: dict[str, int] = {}
        self._tables: dict[str, dict[int, Facts]] = {}
        self._damage: list[str] = []
        self._newest_note = 0

    def _load(self) -> dict[str, list[tuple[int, bytes]]]:
        if self._journal is not None:
            return self._journal
        # In this order, a running job's journal names everything that the rings mention.
        self.is_running  # noqa: B018
        ring, events = _ring_lines(self), _ring_events(self)
        journal = read_lines(self.folder, fmt.JOURNAL_FILE)
        self._journal = {
            kind: [(number, text if number else shared(text)) for number, text in rows]
            for kind, rows in journal.by_kind.items()
        }
        self._recent = {kind: sorted(rows)[-_RECENT:] for kind, rows in ring.by_kind.items()}
        self._counts = {kind: len(rows) for kind, rows in ring.by_kind.items()}
        self._newest_note = max(ring.newest, journal.newest)
        self._stream = Stream(self, events)
        self._damage = find_damage(self, ring, journal, events)
        return self._journal

    @property
    def damage(self) -> list[str]:
        self._load()
        return self._damage

    @property
    def stream(self) -> Stream:
        self._load()
        return self._stream

    @functools.cached_property
    def names(self) -> Names:
        return Names(self)

    def ring_events(self) -> Events:
        return _ring_events(self)

    def notes(self, kind: str) -> list[Facts]:
        """Every surviving note of a kind, oldest first: the pinned ones, and those still in the ring."""
        pinned = self._load().get(kind, [])
        if self._counts.get(kind, 0) <= _RECENT:
            return _parse(pinned + self._recent.get(kind, []))
        return _parse(pinned + [row for row in _ring_lines(self).by_kind.get(kind, []) if row[0] <= self._newest_note])

    def pinned(self, kind: str) -> list[Facts]:
        """The first note of a kind from each call site. These are never overwritten."""
        return _parse(self._load().get(kind, []))

    def recent(self, kind: str) -> list[Facts]:
        return _parse(self._load().get(kind, [])[-_RECENT:] + self._recent.get(kind, []))[-_RECENT:]

    def last(self, kind: str) -> Facts | None:
        rows = self._load().get(kind, [])[-1:] + self._recent.get(kind, [])[-1:]
        return _parse([max(rows)])[0] if rows else None

    def rows(self, kind: str) -> list[Facts]:
        """A table of the journal. Ranks share these objects, so they must not be changed."""
        return [parse_row(text) for _, text in self._load().get(kind, [])]

    def table(self, kind: str) -> dict[int, Facts]:
        if kind not in self._tables:
            self._tables[kind] = {row["id"]: row for row in self.rows(kind)}
        return self._tables[kind]

    def text(self, name: str) -> str:
        return read_bytes(self.folder, name)[: 4 << 20].decode(errors="replace")

    @functools.cached_property
    def status(self) -> Facts:
        """The last heartbeat."""
        rows = read_lines(self.folder, fmt.STATUS_FILE).by_kind.get("status")
        return json.loads(rows[0][1]) if rows else {}

    @functools.cached_property
    def is_running(self) -> bool:
        alive: bool | None = self.header.get("was_running", is_alive(self.header))  # a bundle keeps that moment
        if alive is not None:
            return alive
        # A copier reports only while its process lives, which shows life even where the heartbeat cannot run.
        copied = 0 if self._copy.get("final") else self._copy.get("time", 0)
        silence = time.time() - max(self.status.get("time", 0), copied)
        grace = _HEARTBEAT_GRACE_SECONDS + self.header.get("copy_seconds", 0)
        return bool(silence < grace and not self.status.get("ended") and not self._copy.get("final"))

    @property
    def has_run_here(self) -> bool:
        """Then it is known whether it still runs. A bundle keeps what was known when it was made."""
        return "was_running" in self.header or is_alive(self.header) is not None

    @functools.cached_property
    def _copy(self) -> Facts:
        rows = read_lines(self.folder, fmt.COPY_FILE).by_kind.get("copy")
        return json.loads(rows[0][1]) if rows else {}

    @property
    def is_lagging_copy(self) -> bool:
        """The process writes to local storage, and may have got further there than this copy shows."""
        is_copy = self.header.get("local", str(self.folder)) != str(self.folder)
        return is_copy and not self._copy.get("final")

    @property
    def exit_code(self) -> int | None:
        """As the C library saw it. None if the process did not get that far."""
        code = read_bytes(self.folder, fmt.EXIT_CODE_FILE)
        return code[0] if len(code) == 1 else None

    @property
    def only_started_a_job(self) -> bool:
        return (self.folder / fmt.DELEGATED_FILE).exists() and not (self.folder / fmt.EVENTS_FILE).exists()

    def has_filled(self, table: str) -> bool:
        return any(note["table"] == table for note in self.pinned("table-full"))

    @property
    def last_seen(self) -> float:
        return float(max(self.started, self.status.get("time", 0)))

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        return {name: version for note in self.pinned("versions") for name, version in note["versions"].items()}

    def probe_problem(self, name: str) -> str | None:
        """Why a probe's facts are missing or incomplete; None if it was on throughout."""
        notes = [note for note in self.pinned("probe") if note["name"] == name]
        return notes[-1]["problem"] if notes else NEVER_ATTACHED
