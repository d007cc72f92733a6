"""Whether the process behind a recording still runs."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from zerowatch._format.header import Header
from zerowatch._interruptions import raise_if_interruption


@functools.cache
def machine_id() -> str | None:
    """Equal for two processes only if a pid means the same to both."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text()[:8]}-{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError as error:
        raise_if_interruption(error)
        return None


def start_ticks(pid: int) -> int | None:
    """When a living process started, which tells it from a later one with the same pid."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError as error:
        raise_if_interruption(error)
        return None
    return int(fields[19]) if len(fields) > 19 and fields[0] not in b"ZX" else None


def is_alive(header: Header) -> bool | None:
    """None if the process ran on another machine."""
    if machine_id() is None or header.machine != machine_id():
        return None
    ticks = start_ticks(header.pid)
    return ticks is not None and ticks == header.start_ticks
