"""Host, cgroup and device memory, from counters that cost no wait."""

from __future__ import annotations

import ctypes
import os
import re
import resource
import sys
from pathlib import Path
from typing import Any, NamedTuple

from zerowatch._format.parts import MemorySample, MemoryUse, Pool
from zerowatch._interruptions import raise_if_interruption, tolerating

_PAGE = os.sysconf("SC_PAGE_SIZE")
_CGROUPS = Path("/sys/fs/cgroup")
_NO_LIMIT = 1 << 60
_SMALLEST_MEASURED = 16 << 20
# Of torchrun, the deepspeed launcher, Open MPI, MPICH and srun.
_LOCAL_SIZES = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
)
# The peak is the process's either way, and for a thread the kernel does not add up all the threads' times.
_USAGE_OF = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError as error:
        raise_if_interruption(error)
        return ""


def _counters(path: str, *names: str) -> list[int | None]:
    """This runs every second beside the training, so it picks out its few lines and parses no others."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            text = b"\n" + os.read(descriptor, 1 << 14) + os.read(descriptor, 1 << 14)  # /proc gives a page at a time
        finally:
            os.close(descriptor)
    except OSError as error:
        raise_if_interruption(error)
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


def resident_bytes(address: int, size: int) -> int:
    """Of a buffer on the host. Pages that were never written take no memory, and most of a large bucket's never are."""
    if size < _SMALLEST_MEASURED:
        return size
    first = address - address % _PAGE
    length = address + size - first
    pages = ctypes.create_string_buffer(-(-length // _PAGE))
    if ctypes.CDLL(None).mincore(ctypes.c_void_p(first), ctypes.c_size_t(length), pages):
        return size
    return min(size, (len(pages) - pages.raw.count(0)) * _PAGE)


def ranks_on_host() -> int:
    for name in _LOCAL_SIZES:
        # Slurm's reads as in "8(x3),4". The most on any node errs towards too little room.
        if counts := re.findall(r"(?:^|,)(\d+)", os.environ.get(name, "")):
            return max(1, *map(int, counts))
    return 1


def _started_cuda() -> Any:
    """None until the job itself has made a CUDA context."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def device_capacity() -> int | None:
    cuda = _started_cuda()
    return None if cuda is None else int(cuda.get_device_properties(cuda.current_device()).total_memory)


class Levels(NamedTuple):
    resident: int
    host: int  # without the pages of files, such as a mapped dataset's
    host_peak: int  # resident
    device: int | None = None
    device_peak: int | None = None  # torch's, which others may reset
    reserved: int | None = None
    retries: int | None = None


class Memory:
    def __init__(self) -> None:
        self._cgroup = _tightest_cgroup()
        self._statm = None
        with tolerating(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)

    def _pages(self) -> list[bytes]:
        """Mapped, resident and shared, and then others."""
        return [b"0"] * 3 if self._statm is None else os.pread(self._statm, 64, 0).split()

    def resident(self) -> int:
        return int(self._pages()[1]) * _PAGE

    def levels(self) -> Levels:
        """The allocator's own counts need no synchronisation."""
        pages = self._pages()
        peak = resource.getrusage(_USAGE_OF).ru_maxrss
        resident = int(pages[1]) * _PAGE
        host = resident, resident - int(pages[2]) * _PAGE, peak << 10 if resident else 0
        cuda = _started_cuda()
        counts = cuda and cuda.memory_stats_as_nested_dict()
        if not counts or "allocated_bytes" not in counts:
            return Levels(*host)
        allocated = counts["allocated_bytes"]["all"]
        reserved = counts["reserved_bytes"]["all"]["current"]
        return Levels(*host, allocated["current"], allocated["peak"], reserved, counts.get("num_alloc_retries"))

    def use(self) -> MemoryUse:
        levels = self.levels()
        return MemoryUse(levels.resident, levels.device)

    def room(self, pool: Pool, levels: Levels) -> int | None:
        """By how much this rank can still grow between steps, if all ranks of its host grow alike."""
        if pool == "device":
            capacity = device_capacity()
            return None if capacity is None else max(0, capacity - (levels.device_peak or 0))
        rooms = [(limit - used) // ranks_on_host() for used, limit in self.sample().pools.values()]
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            rooms.append(address_space - int(self._pages()[0]) * _PAGE)
        return max(0, min(rooms)) if rooms else None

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
