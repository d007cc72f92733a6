"""Host and cgroup memory, from the kernel's counters."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from zerowatch._recording.format import Facts

_PAGE = os.sysconf("SC_PAGE_SIZE")
_CGROUPS = Path("/sys/fs/cgroup")
_NO_LIMIT = 1 << 60


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in _read(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _tightest_cgroup() -> tuple[Path, int] | None:
    """Schedulers set the limit on an ancestor of the process's own cgroup."""
    limits = []
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, file = (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
        own = Path(name.lstrip("/"))
        for folder in (top / part for part in (own, *own.parents)):
            text = _read(folder / file).strip()
            if text.isdecimal() and int(text) < _NO_LIMIT:
                limits.append((folder, int(text)))
    return min(limits, key=lambda limit: limit[1], default=None)


class Memory:
    def __init__(self) -> None:
        self._cgroup = _tightest_cgroup()
        self._statm = None
        with contextlib.suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)

    def resident(self) -> int:
        return 0 if self._statm is None else int(os.pread(self._statm, 64, 0).split()[1]) * _PAGE

    def sample(self) -> Facts:
        """Bytes in use beside each limit, less the file cache, and the kernel's count of out-of-memory kills."""
        facts: Facts = {"resident": self.resident(), "oom_kills": _table(Path("/proc/vmstat")).get("oom_kill")}
        host = _table(Path("/proc/meminfo"))
        if "MemAvailable" in host:
            facts["host"] = [(host["MemTotal"] - host["MemAvailable"]) * 1024, host["MemTotal"] * 1024]
        if self._cgroup:
            folder, limit = self._cgroup
            stat = _table(folder / "memory.stat")
            used = stat.get("anon", stat.get("total_rss", 0)) + stat.get("shmem", stat.get("total_shmem", 0))
            facts["cgroup"] = [used, limit]
        return facts
