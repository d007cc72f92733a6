"""Starts zerowatch's helper processes, and never waits long for one: it may be stuck on a dead file server."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import IO

from zerowatch._interruptions import raise_if_interruption

_PACKAGE_PARENT = str(Path(__file__).parents[2])


def start_python(
    code: str, arguments: list[str], is_bare: bool = False, output: IO[bytes] | None = None
) -> subprocess.Popen[bytes]:
    """One that `is_bare` has only the standard library, and does not hold the job's console."""
    # Not `-m`: the job's working folder may hold a file named like one of the helper's imports.
    path = f"import sys; sys.path[:] = [*filter(None, sys.path), {_PACKAGE_PARENT!r}]\n"
    return subprocess.Popen(
        [sys.executable, *(["-S"] if is_bare else []), "-c", path + code, *arguments],
        env={**os.environ, "ZEROWATCH": "0", "OMP_NUM_THREADS": "1"},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=output or subprocess.DEVNULL,
        stderr=subprocess.DEVNULL if is_bare else None,
        start_new_session=True,  # so it outlives a launcher that kills this rank's process group
    )


def wait_or_kill(child: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Its exit code, or None if it took too long."""
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired as error:
        raise_if_interruption(error)
        return None
    finally:
        if child.returncode is None:
            child.kill()
            child.returncode = -9  # or Popen would warn that it still runs
