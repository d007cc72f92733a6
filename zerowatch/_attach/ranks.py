"""Finds the running ranks, in /proc."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from zerowatch._errors import UnreadableInput

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_WORLD_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
_GROUP_THREADS = ("pt_nccl", "pt_gloo", "gloo_tcp")  # a process that has joined a group has these, and its forks do not


@dataclass
class RunningProcess:
    pid: int
    parent: int
    command: str
    rank: int | None = None
    world: int | None = None
    has_group: bool = False
    has_torch: bool = False


def _number(environment: dict[str, str], names: tuple[str, ...]) -> int | None:
    return next((int(environment[name]) for name in names if environment.get(name, "").isdecimal()), None)


def _read(folder: Path) -> RunningProcess:
    parent = int((folder / "stat").read_text(errors="replace").rpartition(")")[2].split()[1])
    command = (folder / "cmdline").read_text(errors="replace").replace("\0", " ").strip()
    process = RunningProcess(int(folder.name), parent, command)
    with contextlib.suppress(OSError):  # another user's
        process.has_torch = b"libtorch" in (folder / "maps").read_bytes()
    if process.has_torch:
        entries = (folder / "environ").read_text(errors="replace").split("\0")
        environment = dict(entry.partition("=")[::2] for entry in entries)
        process.rank = _number(environment, _RANK_VARIABLES)
        process.world = _number(environment, _WORLD_VARIABLES)
        names = (path.read_text(errors="replace") for path in folder.glob("task/*/comm"))
        process.has_group = any(name.startswith(_GROUP_THREADS) for name in names)
    return process


def _all_processes() -> dict[int, RunningProcess]:
    processes = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            processes[int(folder.name)] = _read(folder)
    return processes


def _lineage(process: RunningProcess, processes: dict[int, RunningProcess]) -> list[RunningProcess]:
    line = [process]
    while line[-1].parent in processes and len(line) < 64:
        line.append(processes[line[-1].parent])
    return line


def _is_rank(process: RunningProcess, processes: dict[int, RunningProcess]) -> bool:
    """A DataLoader worker inherits its rank's variables, and a launcher under srun has those of its task."""
    if process.has_group or process.rank is None:
        return process.has_group
    parent = processes.get(process.parent)
    is_worker = parent is not None and (parent.rank, parent.world) == (process.rank, process.world)
    children = (child for child in processes.values() if child.parent == process.pid and child.rank is not None)
    return not is_worker and not any((child.rank, child.world) != (process.rank, process.world) for child in children)


def _with_siblings(ranks: list[RunningProcess]) -> list[RunningProcess]:
    """Ranks that set their variables themselves, as under mp.spawn, all show those of their parent."""
    if len({process.rank for process in ranks}) < len(ranks):
        for process in ranks:
            process.rank = process.world = None
    return ranks


def _the_one_job(ranks: list[RunningProcess]) -> list[RunningProcess]:
    jobs = defaultdict(list)
    for rank in ranks:
        jobs[rank.parent].append(rank)
    if not jobs:
        raise UnreadableInput(
            "no rank of yours runs on this machine. Run this on one of the job's hosts, in its container, and as its "
            "user; or name its processes"
        )
    is_one_job = len({rank.rank for rank in ranks}) == len(ranks) and len({rank.world for rank in ranks}) == 1
    if len(jobs) > 1 and not is_one_job:
        choices = "; ".join(f"{parent} ({members[0].command[-60:]})" for parent, members in jobs.items())
        raise UnreadableInput(f"several jobs run here. Give attach one's launcher: {choices}")
    return _with_siblings(ranks)


def find_ranks(pids: list[int]) -> list[RunningProcess]:
    """Those of these processes and beneath them; without any, those of the one job that runs here."""
    processes = _all_processes()
    if missing := [pid for pid in pids if pid not in processes]:
        raise UnreadableInput(f"there is no process {missing[0]}")
    ranks = [process for process in processes.values() if process.pid != os.getpid() and _is_rank(process, processes)]
    if pids:
        ranks = [rank for rank in ranks if any(process.pid in pids for process in _lineage(rank, processes))]
        return _with_siblings(ranks or [processes[pid] for pid in pids])
    return _the_one_job(ranks)
