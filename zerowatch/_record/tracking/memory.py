"""Host, cgroup and device memory, from counters that cost no wait."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from zerowatch._format.parts import MemorySample, MemoryUse

_PAGE = os.sysconf("SC_PAGE_SIZE")
_CGROUPS = Path("/sys/fs/cgroup")
_NO_LIMIT = 1 << 60


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _counters(path: str, *names: str) -> list[int | None]:
    """This runs every second beside the training, so it picks out its few lines and parses no others."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            text = b"\n" + os.read(descriptor, 1 << 14) + os.read(descriptor, 1 << 14)  # /proc gives a page at a time
        finally:
            os.close(descriptor)
    except OSError:
        text = b""
    starts = (text.find(b"\n" + name.encode()) for name in names)
    return [int(text[start : start + 80].split()[1]) if start >= 0 else None for start in starts]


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


def _allocated_on_device() -> int | None:
    """The allocator's own count, which needs no synchronisation and creates no CUDA context."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return None
    current: int | None = cuda.memory_stats_as_nested_dict().get("allocated_bytes", {}).get("all", {}).get("current")
    return current


class Memory:
    def __init__(self) -> None:
        self._cgroup = _tightest_cgroup()
        self._statm = None
        with contextlib.suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)

    def resident(self) -> int:
        return 0 if self._statm is None else int(os.pread(self._statm, 64, 0).split()[1]) * _PAGE

    def use(self) -> MemoryUse:
        return MemoryUse(self.resident(), _allocated_on_device())

    def sample(self) -> MemorySample:
        """Bytes in use beside each limit, less the file cache, and the kernel's count of out-of-memory kills."""
        sample = MemorySample(resident=self.resident(), oom_kills=_counters("/proc/vmstat", "oom_kill ")[0])
        total, available = _counters("/proc/meminfo", "MemTotal:", "MemAvailable:")
        if total and available is not None:
            sample.host = [(total - available) * 1024, total * 1024]
        if self._cgroup:
            folder, limit = self._cgroup
            counters = _counters(f"{folder}/memory.stat", "anon ", "shmem ", "total_rss ", "total_shmem ")
            is_version_1 = counters[0] is None
            sample.cgroup = [sum(filter(None, counters[2:] if is_version_1 else counters[:2])), limit]
        return sample
