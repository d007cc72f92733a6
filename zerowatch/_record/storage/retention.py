"""Deletes the oldest recordings. It removes only files that zerowatch wrote, by name, and only folders left empty."""

from __future__ import annotations

import contextlib
import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

from zerowatch._format import layout
from zerowatch._format.header import Header, Heartbeat
from zerowatch._format.liveness import is_alive
from zerowatch._format.record import from_json
from zerowatch._record.storage.claims import CLAIMS_FOLDER
from zerowatch._record.storage.copier import finish_copies
from zerowatch._record.storage.files import read_header

_LAUNCH_NAME = re.compile(r"\d{8}-\d{6}-.+-\d+")
_CLAIM_NAME = re.compile(r"[0-9a-f]{16}-[a-z0-9-]+\.\d+")
_SAME_START_SECONDS, _SILENCE_SECONDS = 900, 3600


@dataclass
class _Launch:
    folder: Path
    headers: dict[Path, Header]

    @property
    def started(self) -> float:
        return min(header.started for header in self.headers.values())

    @property
    def is_trivial(self) -> bool:
        """Such as a script that only imported torch. These are counted apart, so they cannot push out a real run."""
        return not any((process / layout.EVENTS_FILE).exists() for process in self.headers)

    @property
    def ranks(self) -> set[tuple[str, int]]:
        """Each with its run's key."""
        return {(header.run, header.rank) for header in self.headers.values() if header.role == "rank"}

    def is_same_run(self, other: _Launch) -> bool:
        ours, theirs = self.ranks, other.ranks
        is_one_key = {run for run, _ in ours} == {run for run, _ in theirs}
        return is_one_key and not ours & theirs and abs(self.started - other.started) < _SAME_START_SECONDS

    @property
    def may_be_running(self) -> bool:
        return any(_may_be_running(process, header) for process, header in self.headers.items())

    def delete(self) -> None:
        finish_copies(self.folder)  # which removes what a killed rank left on local storage
        for process in self.headers:
            for name in (layout.COPY_FILE, *reversed(layout.FILES)):
                (process / name).unlink(missing_ok=True)
        for folder in (*self.headers, self.folder):
            with contextlib.suppress(OSError):
                folder.rmdir()


def _may_be_running(process: Path, header: Header) -> bool:
    alive = is_alive(header)
    if alive is not None or header.role != "rank":
        return bool(alive)
    line = layout.split_line((process / layout.STATUS_FILE).read_bytes().rstrip(b"\0\n"))
    if line is None:
        return True
    heartbeat = from_json(Heartbeat, json.loads(line[2]))
    return not heartbeat.ended and time.time() - heartbeat.time < _SILENCE_SECONDS


def _read(folder: Path) -> _Launch | None:
    headers = {}
    for path in folder.glob(f"*/{layout.HEADER_FILE}"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            header = read_header(path.parent)
            # A folder that its user renamed is one that they mean to keep.
            if header.zerowatch and header.launch == folder.name and not path.parent.is_symlink():
                headers[path.parent] = header
    return _Launch(folder, headers) if headers else None


def _prune(current: Path, keep: int) -> None:
    root = current.parent
    folders = [f for f in root.iterdir() if _LAUNCH_NAME.fullmatch(f.name) and f != current and not f.is_symlink()]
    if len(folders) < keep:
        return
    launches = sorted(filter(None, map(_read, folders)), key=lambda launch: -launch.started)
    oldest_kept = time.time() - _SILENCE_SECONDS
    for is_trivial in (False, True):
        runs: list[_Launch] = []  # one host's launch for each run that is kept
        for launch in (launch for launch in launches if launch.is_trivial == is_trivial):
            is_counted = any(map(launch.is_same_run, runs))
            if not is_counted and len(runs) < keep:
                runs.append(launch)
            elif not is_counted and not launch.may_be_running:
                launch.delete()
                continue
            oldest_kept = min(oldest_kept, launch.started)
    for claim in (root / CLAIMS_FOLDER).glob("*"):
        if _CLAIM_NAME.fullmatch(claim.name) and claim.stat().st_mtime < oldest_kept:
            claim.unlink()


def prune(current: Path, keep: int) -> None:
    """Keep the `keep` latest runs beside the `current` launch's folder. Another job may be pruning too."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        _prune(current, keep)
