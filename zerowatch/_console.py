"""Writing to a terminal, where text from a job must not act as control codes. Standard library only."""

from __future__ import annotations

import re
import sys

from zerowatch._interruptions import tolerating

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "?", text)


def say(*lines: str) -> None:
    """One message on the job's console. A closed console is no reason to fail."""
    text = "\n  ".join(map(printable, lines))
    start = "\n" if "tqdm" in sys.modules else ""  # a progress bar, of any rank, leaves the cursor on its line
    with tolerating(Exception):
        sys.stderr.write(f"{start}zerowatch: {text}\n")
        sys.stderr.flush()
