"""Deletes the oldest recordings. It removes only files that zerowatch wrote, by name, and only folders left empty."""

from __future__ import annotations

import json
import os
import re
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from zerowatch._format import layout, notes
from zerowatch._format.header import Header, Heartbeat
from zerowatch._format.liveness import is_alive
from zerowatch._format.record import from_json
from zerowatch._interruptions import tolerating
from zerowatch._record.storage.claims import CLAIMS_FOLDER
from zerowatch._record.storage.copier import finish_copies
from zerowatch._record.storage.files import read_header

_LAUNCH_NAME = re.compile(r"\d{8}-\d{6}-.+-\d+")
_CLAIM_NAME = re.compile(r"[0-9a-f]{16}-[a-z0-9-]+\.\d+")
_SAME_START_SECONDS = 900
_SILENCE_SECONDS = 3600
_JOURNAL_TAIL = 1 << 14
_UNREADABLE = (OSError, ValueError, KeyError, TypeError)  # another job may be pruning too


@dataclass
class _Process:
    folder: Path
    header: Header
    heartbeat: Heartbeat | None

    @property
    def last_seen(self) -> float:
        return max(self.header.started, self.heartbeat.time if self.heartbeat else 0)

    @property
    def may_be_running(self) -> bool:
        alive = is_alive(self.header)
        if alive is not None or self.header.role != "rank":
            return bool(alive)
        has_ended = self.heartbeat is not None and self.heartbeat.ended
        return not has_ended and time.time() - self.last_seen < _SILENCE_SECONDS

    @property
    def has_failed(self) -> bool:
        """A rank has, unless it is known to have exited with code 0."""
        if self.header.role != "rank" or (self.folder / layout.DELEGATED_FILE).exists():
            return False
        with tolerating(OSError):
            if code := (self.folder / layout.EXIT_CODE_FILE).read_bytes():
                return code != b"\0"
        with tolerating(*_UNREADABLE), (self.folder / layout.JOURNAL_FILE).open("rb") as journal:
            journal.seek(max(0, journal.seek(0, os.SEEK_END) - _JOURNAL_TAIL))
            for _, kind, text in filter(None, map(layout.split_line, journal.read().splitlines())):
                if kind.decode() == notes.Exit.KIND:
                    return bool(json.loads(text)["code"])
        return True


@dataclass
class _Run:
    """The launches of one job, on all its hosts."""

    processes: list[_Process]

    @property
    def started(self) -> float:
        return min(process.header.started for process in self.processes)

    @property
    def ended(self) -> float:
        return max(process.last_seen for process in self.processes)

    @property
    def kind(self) -> tuple[bool, bool]:
        """Each kind is counted apart. So no sound run displaces a failed one, and no mere import of torch either."""
        has_events = any((process.folder / layout.EVENTS_FILE).exists() for process in self.processes)
        return has_events, any(process.has_failed for process in self.processes)

    @property
    def ranks(self) -> set[tuple[str, int]]:
        """Each with its run's key."""
        headers = (process.header for process in self.processes)
        return {(header.run, header.rank) for header in headers if header.role == "rank"}

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(key for key, _ in self.ranks)

    def delete(self) -> None:
        launches = {process.folder.parent for process in self.processes}
        for launch in launches:
            finish_copies(launch)  # which removes what a killed rank left on local storage
        for process in self.processes:
            for name in (layout.COPY_FILE, *reversed(layout.FILES)):
                (process.folder / name).unlink(missing_ok=True)
        for folder in (*(process.folder for process in self.processes), *launches):
            with tolerating(OSError):
                folder.rmdir()


def _heartbeat(folder: Path) -> Heartbeat | None:
    with tolerating(*_UNREADABLE):
        if line := layout.split_line((folder / layout.STATUS_FILE).read_bytes().rstrip(b"\0\n")):
            return from_json(Heartbeat, json.loads(line[2]))
    return None


def _read_launch(folder: Path) -> _Run | None:
    processes = []
    for path in folder.glob(f"*/{layout.HEADER_FILE}"):
        with tolerating(*_UNREADABLE):
            header = read_header(path.parent)
            # A folder that its user renamed is one that they mean to keep.
            if header.zerowatch and header.launch == folder.name and not path.parent.is_symlink():
                processes.append(_Process(path.parent, header, _heartbeat(path.parent)))
    return _Run(processes) if processes else None


def _join_hosts(launches: list[_Run]) -> list[_Run]:
    runs = []
    latest: dict[frozenset[str], _Run] = {}
    for launch in sorted(launches, key=lambda launch: launch.started):
        run = latest.get(launch.keys)
        if run and run.ranks.isdisjoint(launch.ranks) and launch.started - run.started < _SAME_START_SECONDS:
            run.processes += launch.processes
        else:
            latest[launch.keys] = launch
            runs.append(launch)
    return runs


def _own_launches(current: Path) -> list[Path]:
    """Other users' runs are neither deleted nor counted."""
    folders = []
    for folder in current.parent.iterdir():
        with tolerating(OSError):
            is_own = not folder.is_symlink() and folder.stat().st_uid == os.geteuid()
            if is_own and folder != current and _LAUNCH_NAME.fullmatch(folder.name):
                folders.append(folder)
    return folders


def _prune(current: Path, keep: int) -> None:
    folders = _own_launches(current)
    if len(folders) < keep:
        return
    runs = _join_hosts(list(filter(None, map(_read_launch, folders))))
    oldest_kept = time.time() - _SILENCE_SECONDS
    counts: Counter[tuple[bool, bool]] = Counter()
    for run in sorted(runs, key=lambda run: run.ended, reverse=True):
        with tolerating(*_UNREADABLE):
            if not any(process.may_be_running for process in run.processes):
                kind = run.kind
                counts[kind] += 1
                if counts[kind] > keep:
                    run.delete()
                    continue
        oldest_kept = min(oldest_kept, run.started)
    for claim in (current.parent / CLAIMS_FOLDER).glob("*"):
        if _CLAIM_NAME.fullmatch(claim.name) and claim.stat().st_mtime < oldest_kept:
            claim.unlink()


def prune(current: Path, keep: int) -> None:
    """Of each kind of run beside the `current` launch's folder, keep the `keep` that ended last."""
    with tolerating(*_UNREADABLE):
        _prune(current, keep)
