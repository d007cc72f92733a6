"""Prints a run's explanation from inside the job: once, and from a subprocess, so no rank imports the reader."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from zerowatch._recording.format import Facts
from zerowatch._settings import say

CLAIMS_FOLDER = ".spoken"
SAID_PROVISIONALLY = 3
_PATIENCE_SECONDS = 60


def claim_stem(key: str, occasion: str) -> str:
    return f"{hashlib.sha256(key.encode()).hexdigest()[:16]}-{occasion}"


def claim(root: Path, run: str, occasion: str, since: float) -> tuple[bool, Path]:
    """Whether this process is the first of its run to ask since `since`, and the file that settled it."""
    folder = root / CLAIMS_FOLDER
    folder.mkdir(exist_ok=True)
    stem = claim_stem(run, occasion)
    latest = max((int(path.suffix[1:]) for path in folder.glob(f"{stem}.*")), default=0)
    path = folder / f"{stem}.{latest}"
    if latest and path.stat().st_mtime >= since:
        return False, path
    path = folder / f"{stem}.{latest + 1}"
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False, path
    return True, path


def _run_reader(place: Path, occasion: str, patience: float) -> subprocess.CompletedProcess[bytes]:
    # Not `-m`: the job's working folder may hold a file named like one of the reader's imports.
    start = f"import sys; sys.path[:1] = []; sys.path.append({str(Path(__file__).parents[2])!r}); "
    return subprocess.run(
        [sys.executable, "-c", f"{start}from zerowatch._cli.speak import main; main()", str(place), occasion],
        env={**os.environ, "ZEROWATCH": "0", "OMP_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,  # so it outlives a launcher that kills this rank's process group
        timeout=patience,
    )


def speak(place: Path, occasion: str) -> int:
    """Explain a rank's run, given its folder, or a launcher's last. Returns the subprocess's exit code."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    try:
        return _run_reader(place, occasion, _PATIENCE_SECONDS).returncode
    except (OSError, subprocess.TimeoutExpired, KeyboardInterrupt):
        say(f"for the explanation, run: zerowatch explain {place if occasion == 'launcher' else place.parent}")
        return 0


def ask_for_findings(folder: Path, patience: float) -> list[Facts] | None:
    """None if the reader has no answer in that time."""
    try:
        findings: list[Facts] = json.loads(_run_reader(folder, "json", patience).stdout)
    except (subprocess.TimeoutExpired, ValueError):
        return None
    return findings


def speak_once(folder: Path, run: str, since: float) -> None:
    """One of the failing ranks speaks. The others wait for it, or the launcher would cut it short."""
    is_first, token = claim(folder.parents[1], run, "end", since)
    if is_first:
        speak(folder, "failure")
        token.write_text("done")
        return
    deadline = time.monotonic() + 15
    while time.monotonic() < deadline and not token.stat().st_size:
        time.sleep(0.05)
