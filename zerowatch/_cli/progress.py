"""Shows on standard error how far a long read or export has got. A short one prints nothing."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
_QUIET_SECONDS = 2
_TERMINAL_SECONDS = 0.2
_LOG_SECONDS = 10


def with_progress(items: Sequence[T], doing: str) -> Iterator[T]:
    is_terminal = sys.stderr.isatty()
    due = time.monotonic() + _QUIET_SECONDS
    has_shown = False
    try:
        for done, item in enumerate(items):
            if time.monotonic() >= due:
                text = f"zerowatch: {doing}: {done:,} of {len(items):,}"
                print(f"\r{text}" if is_terminal else f"{text}\n", end="", file=sys.stderr, flush=True)
                due = time.monotonic() + (_TERMINAL_SECONDS if is_terminal else _LOG_SECONDS)
                has_shown = True
            yield item
    finally:
        if has_shown and is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
