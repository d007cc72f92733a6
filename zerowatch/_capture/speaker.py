"""Prints a run's explanation from inside the job: once, and from a subprocess, so no rank imports the reader."""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
import sys
import time
from pathlib import Path

from zerowatch._settings import say

CLAIMS_FOLDER = ".spoken"
SAID_PROVISIONALLY = 3
_PATIENCE_SECONDS = 60


def claim(root: Path, run: str, occasion: str, since: float) -> tuple[bool, Path]:
    """Whether this process is the first of its run to ask since `since`, and the file that settled it."""
    folder = root / CLAIMS_FOLDER
    folder.mkdir(exist_ok=True)
    stem = f"{hashlib.sha256(run.encode()).hexdigest()[:16]}-{occasion}"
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


def speak(launch: Path, occasion: str) -> int:
    """Explain the run in a launch's folder. Returns the subprocess's exit code."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    package_home = str(Path(__file__).parents[2])
    start = (
        f"import sys; sys.path[:1] = []; sys.path.append({package_home!r}); import zerowatch._cli.speak as s; s.main()"
    )
    try:
        # In a session of its own, it outlives a launcher that kills this rank's process group.
        return subprocess.run(
            [sys.executable, "-c", start, str(launch), occasion],
            env={**os.environ, "ZEROWATCH": "0", "OMP_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
            timeout=_PATIENCE_SECONDS,
        ).returncode
    except (OSError, subprocess.TimeoutExpired, KeyboardInterrupt):
        say(f"for the explanation, run: zerowatch explain {launch}")
        return 0


def speak_once(launch: Path, run: str, occasion: str, since: float) -> None:
    """One of the failing ranks speaks. The others wait for it, or the launcher would cut it short."""
    is_first, token = claim(launch.parent, run, "end", since)
    if is_first:
        speak(launch, occasion)
        token.write_text("done")
        return
    deadline = time.monotonic() + 15
    while time.monotonic() < deadline and not token.stat().st_size:
        time.sleep(0.05)
