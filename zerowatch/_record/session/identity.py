"""Who this process is: its rank, its run, its host, and the folder that it writes to."""

from __future__ import annotations

import os
import re
import socket
import sys
import time
from pathlib import Path
from typing import NamedTuple

from zerowatch._format import layout
from zerowatch._format.header import Header
from zerowatch._format.liveness import machine_id, start_ticks
from zerowatch._format.rehearsal import PLAN_VARIABLE
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record import core
from zerowatch._settings import LAUNCH_FOLDER, Settings, is_deep
from zerowatch._version import VERSION

# Only these variables are ever recorded.
ALLOWED_VARIABLES = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "MASTER_ADDR", "MASTER_PORT"),
    *("TORCHELASTIC_RESTART_COUNT", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_PROCID"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "DS_ACCELERATOR", "OMP_NUM_THREADS"),
    *("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"),
    *("NCCL_P2P_DISABLE", "NCCL_IB_DISABLE", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"),
    *("TORCH_NCCL_ASYNC_ERROR_HANDLING", "TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE"),
    *("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_CPU", "ACCELERATE_DEEPSPEED_ZERO_STAGE"),
    *("ZEROWATCH", "ZEROWATCH_RUN_ID", "ZEROWATCH_STALL", "ZEROWATCH_STRICT"),
)


def _number(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def launched_rank() -> int | None:
    return _number("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip(".")[:80] or "_"


def _start_time(pid: int) -> float:
    try:
        boot = re.search(r"^btime (\d+)", Path("/proc/stat").read_text(), re.MULTILINE)
    except OSError as error:
        raise_if_interruption(error)
        boot = None
    ticks = start_ticks(pid)
    return int(boot[1]) + ticks / os.sysconf("SC_CLK_TCK") if boot and ticks else time.time()


def launch_folder(settings: Settings, leader: int) -> Path:
    """The folder shared by the processes that `leader` started on this host."""
    if inherited := os.environ.get(LAUNCH_FOLDER):
        return settings.folder / Path(inherited).name if os.environ.get("ZEROWATCH_DIR") else Path(inherited)
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(_start_time(leader)))
    return settings.folder / f"{stamp}-{_safe(socket.gethostname())}-{leader}"


def _run_key(world: int, launch: Path) -> str:
    """Equal on every rank of a run. Runs that share a key are told apart by their lifetimes."""
    env = os.environ
    if env.get("ZEROWATCH_RUN_ID"):
        return env["ZEROWATCH_RUN_ID"]
    if world == 1 or (_number("LOCAL_WORLD_SIZE") == world and "TORCHELASTIC_RUN_ID" in env):
        return launch.name
    if "SLURM_JOB_ID" in env and (_number("SLURM_STEP_NUM_TASKS") or 0) > 1:
        return f"slurm-{env['SLURM_JOB_ID']}.{env.get('SLURM_STEP_ID', 0)}.{env.get('SLURM_RESTART_COUNT', 0)}"
    if "MASTER_ADDR" not in env:
        return launch.name
    is_local = env["MASTER_ADDR"] in ("localhost", "::1") or env["MASTER_ADDR"].startswith("127.")
    return f"{socket.gethostname() if is_local else env['MASTER_ADDR']}:{env.get('MASTER_PORT', '')}"


class Place(NamedTuple):
    """What torch says, where it knows better than the environment."""

    rank: int
    world: int
    is_late: bool  # collectives may have been issued before the recording began
    is_leader: bool = False  # this process has started the other ranks itself, as Lightning's first does


def describe_process(settings: Settings, role: str, place: Place | None = None) -> tuple[Path, Header]:
    """The process's folder and header."""
    rank = launched_rank()
    world = _number("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE") or 1
    if rank is None and (_number("SLURM_STEP_NUM_TASKS") or 0) > 1:
        rank = _number("SLURM_PROCID")
        world = _number("SLURM_STEP_NUM_TASKS") or 1
    rank, world = (place.rank, place.world) if place else (rank or 0, world)
    pid = os.getpid()
    host = socket.gethostname()
    is_child = role == "rank" and world > 1 and not (place and place.is_leader)
    launch = launch_folder(settings, os.getppid() if is_child else pid)
    header = Header(
        format=layout.VERSION,
        zerowatch=VERSION,
        role=role,
        run=_run_key(world, launch),
        launch=launch.name,
        rank=rank,
        world=world,
        host=host,
        pid=pid,
        machine=machine_id(),
        start_ticks=start_ticks(pid),
        started=time.time(),
        program=os.path.basename(getattr(sys, "argv", [""])[0]),
        cwd=os.getcwd(),
        home=os.path.expanduser("~"),
        user=os.environ.get("USER") or os.environ.get("LOGNAME"),
        python=sys.version.split()[0],
        joined_late=place is not None and place.is_late,
        deep=is_deep(),
        is_rehearsal=PLAN_VARIABLE in os.environ,
        compiled=core.IS_COMPILED,
        stall_seconds=settings.stall_seconds,
        environment={name: os.environ[name] for name in ALLOWED_VARIABLES if name in os.environ},
    )
    name = f"rank{rank}" if role == "rank" else role
    return launch / f"{name}-{_safe(host)}-{pid}-{time.time_ns() % 16**4:04x}", header
