"""Settles, through files, which of a run's processes says something that needs saying once."""

from __future__ import annotations

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.storage.files import ignore_in_git

CLAIMS_FOLDER = f".spoken-{os.geteuid()}"  # users can share a folder of recordings, and cannot write in each other's
_SAID = "said"
_NOTHING = "nothing"


def claim_stem(key: str, trigger: str) -> str:
    return f"{hashlib.sha256(key.encode()).hexdigest()[:16]}-{trigger}"


@dataclass(frozen=True)
class Claim:
    path: Path
    is_mine: bool

    def close(self, has_reported: bool) -> None:
        self.path.write_text(_SAID if has_reported else _NOTHING)

    def wait(self, seconds: float) -> bool:
        """Until its holder has finished. False if the holder found nothing to say."""
        deadline = time.monotonic() + seconds
        while not (result := self.path.read_text()) and time.monotonic() < deadline:
            time.sleep(0.5)
        return result != _NOTHING


def _latest(folder: Path, stem: str) -> int:
    return max((int(path.suffix[1:]) for path in folder.glob(f"{stem}.*")), default=0)


def proof_file(folder: Path, run: str) -> Path:
    """It lists the pauses of a proved deadlock. Two jobs can have one key, so a rank looks for its own there."""
    return folder / f"{claim_stem(run, 'proof')}.1"


def is_proved(folder: Path, run: str, token: str) -> bool:
    try:
        return token in proof_file(folder, run).read_text().splitlines()
    except FileNotFoundError as error:
        raise_if_interruption(error)
        return False


def claim(folder: Path, run: str, trigger: str, since: float) -> Claim:
    """It is this process's if no other of its run has asked since `since`."""
    folder.mkdir(exist_ok=True)
    ignore_in_git(folder)
    stem = claim_stem(run, trigger)
    latest = _latest(folder, stem)
    path = folder / f"{stem}.{latest}"
    if latest and path.stat().st_mtime >= since:
        return Claim(path, False)
    path = folder / f"{stem}.{latest + 1}"
    try:
        path.touch(exist_ok=False)
    except FileExistsError as error:
        raise_if_interruption(error)
        return Claim(path, False)
    return Claim(path, True)


def claim_turn(folder: Path, run: str, trigger: str, since: float, patience: float) -> Claim | None:
    """None once another process has spoken. One that found nothing to say may have looked too early."""
    first = claim(folder, run, trigger, since)
    if first.is_mine:
        return first
    if first.wait(patience):
        return None
    second = claim(folder, run, trigger, first.path.stat().st_mtime + 0.001)
    return second if second.is_mine else None
