"""Ways for the tests to give zerowatch a log."""

import io
from pathlib import Path
from unittest import mock

from zerowatch._diagnose.logs.diagnose import diagnose_log
from zerowatch._logs.log import read_logs

RECORDINGS = Path(__file__).parents[1] / "recordings"


def diagnose(log):
    data = log if isinstance(log, bytes) else log.encode()
    with mock.patch("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data)))):
        return diagnose_log(read_logs(["-"]))


def root(log):
    return diagnose(log).findings[0]


def symptoms(log):
    return [finding.symptom for finding in diagnose(log).findings if finding.symptom]


def traceback(error, *frames, rank=None):
    """Each frame is "path function"."""
    places = (frame.split() for frame in frames)
    lines = [
        "Traceback (most recent call last):",
        *(f'  File "{path}", line 7, in {function}' for path, function in places),
        *error.splitlines(),
    ]
    return "".join(f"{line}\n" if rank is None else f"[rank{rank}]: {line}\n" for line in lines)
