"""Tells damage from the untidiness of a sound recording: a line half overwritten, a record torn by SIGKILL."""

from __future__ import annotations

from zerowatch._format import layout, notes, tables
from zerowatch._format.header import Header
from zerowatch._read.files import Events, indexes, kinds
from zerowatch._read.lines import Lines
from zerowatch._read.records import Records
from zerowatch._read.stream import Stream


def _lost_events(records: Records, stream: Stream, events: Events) -> int:
    expected = stream.tail.first
    for kind in (notes.Exit, notes.Error, notes.Stall):
        for note in records.recent(kind):
            expected = max(expected, note.event)
    # The heartbeat counts without a lock, so it is believed only when nothing was moving.
    if records.heartbeat.idle:
        expected = max(expected, records.heartbeat.events)
    return events.lost + max(0, expected - events.end)


def _is_journal_short(ring: Lines, journal: Lines, events: Events) -> bool:
    """The rings refer to rows that it should have."""
    if notes.Exit.KIND in ring.rows and notes.Exit.KIND not in journal.rows:
        return True
    highest_call = int(indexes(events.codes[kinds(events.codes) == layout.COLLECTIVE]).max(initial=0))
    return highest_call > journal.count(tables.Call.KIND) or Header.KIND not in journal.rows


def _launcher_damage(journal: Lines) -> list[str]:
    count = journal.total - journal.count(Header.KIND)
    is_whole = not journal.damaged and count == journal.newest and Header.KIND in journal.rows
    return [] if is_whole else [f"{layout.JOURNAL_FILE}: lines are damaged or missing"]


def _lost_notes(records: Records, ring: Lines, journal: Lines) -> int:
    missing = max(ring.newest, journal.newest) - ring.oldest + 1 - ring.total
    untidy_lines = 0
    if ring.oldest > 1:  # the newest note has overwritten a part of another
        untidy_lines += 1
    if not records.last(notes.Exit):  # the process was killed in the middle of one
        untidy_lines += 1
    return max(missing, ring.damaged) if missing > 1 or ring.damaged > untidy_lines else 0


def find_damage(records: Records, stream: Stream, ring: Lines, journal: Lines, events: Events) -> list[str]:
    if reason := records.heartbeat.impaired:
        return [f"the job could not write all of it: {reason}"]
    if records.header.role == "launcher":
        return _launcher_damage(journal)
    # Files that are read while they are written do not quite agree with each other.
    is_changing = (records.is_running or records.is_lagging_copy) and records.heartbeat.idle < 2
    problems = []
    if journal.damaged > (1 if is_changing else 0):
        problems.append(f"{layout.JOURNAL_FILE}: {journal.damaged} damaged line(s)")
    if _is_journal_short(ring, journal, events):
        problems.append(f"{layout.JOURNAL_FILE}: rows are missing")
    if not is_changing and (lost := _lost_notes(records, ring, journal)):
        problems.append(f"{layout.NOTES_FILE}: {lost} note(s) damaged or missing")
    if not is_changing and not records.has_heartbeat:
        problems.append(f"{layout.STATUS_FILE}: damaged or missing")
    if ring.size < layout.NOTES_BYTES:
        problems.append(f"{layout.NOTES_FILE}: cut short")
    if not is_changing and (lost := _lost_events(records, stream, events)):
        problems.append(f"{layout.EVENTS_FILE}: {lost} event(s) damaged or missing")
    return problems
