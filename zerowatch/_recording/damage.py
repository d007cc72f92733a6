"""Tells damage from the untidiness of a sound recording: a line half overwritten, a record torn by SIGKILL."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zerowatch._recording import format as fmt
from zerowatch._recording.files import Events, Lines, indexes, kinds

if TYPE_CHECKING:
    from zerowatch._recording.process import Process


def _lost_events(process: Process, events: Events) -> int:
    notes = (note for kind in ("exit", "exception", "stall") for note in process.recent(kind))
    # The heartbeat counts without a lock, so it is believed only when nothing was moving.
    counted = process.status.get("events", 0) if process.status.get("idle") else 0
    expected = max(process.stream.tail.first, counted, *(note.get("event", 0) for note in notes))
    return int((events.codes[1:] == 0).sum()) + max(0, expected - events.end)


def _is_journal_short(ring: Lines, journal: Lines, events: Events) -> bool:
    """The rings refer to rows that it should have."""
    if "exit" in ring.by_kind and "exit" not in journal.by_kind:
        return True
    recent = events.codes[-50_000:]
    highest_call = int(indexes(recent[kinds(recent) == fmt.COLLECTIVE]).max(initial=0))
    return highest_call > len(journal.by_kind.get("call", ())) or "process" not in journal.by_kind


def _launcher_damage(journal: Lines) -> list[str]:
    notes = sum(len(rows) for kind, rows in journal.by_kind.items() if kind != "process")
    is_whole = not journal.damaged and notes == journal.newest and "process" in journal.by_kind
    return [] if is_whole else [f"{fmt.JOURNAL_FILE}: lines are damaged or missing"]


def find_damage(process: Process, ring: Lines, journal: Lines, events: Events) -> list[str]:
    if reason := process.status.get("impaired"):
        return [f"the job could not write all of it: {reason}"]
    if process.header["role"] == "launcher":
        return _launcher_damage(journal)
    numbers = [number for rows in ring.by_kind.values() for number, _ in rows]
    oldest = min(numbers, default=1)
    lost_notes = max(ring.newest, journal.newest) - oldest + 1 - len(numbers)
    lost_events = _lost_events(process, events)
    # Files that are read while they are written do not quite agree with each other.
    is_changing = (process.is_running or process.is_lagging_copy) and process.status.get("idle", 0) < 2
    problems = {
        f"{fmt.JOURNAL_FILE}: {journal.damaged} damaged line(s)": journal.damaged > is_changing,
        f"{fmt.JOURNAL_FILE}: rows are missing": _is_journal_short(ring, journal, events),
        f"{fmt.NOTES_FILE}: {max(lost_notes, ring.damaged)} note(s) damaged or missing": (
            (lost_notes > 1 or ring.damaged > (oldest > 1) + (not process.last("exit"))) and not is_changing
        ),
        f"{fmt.STATUS_FILE}: damaged or missing": not process.status and not is_changing,
        f"{fmt.NOTES_FILE}: cut short": ring.size < fmt.NOTES_BYTES,
        f"{fmt.EVENTS_FILE}: {lost_events} event(s) damaged or missing": lost_events > 0 and not is_changing,
    }
    return [problem for problem, is_present in problems.items() if is_present]
