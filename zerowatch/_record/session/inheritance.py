"""What a zerowatch process tells those that it starts.

It does so through variables, and `sbatch` and its like copy all variables into another job. So they are believed only
within the job that set them.
"""

from __future__ import annotations

import os
from pathlib import Path

from zerowatch._format import layout
from zerowatch._format.liveness import machine_id, start_ticks
from zerowatch._interruptions import tolerating
from zerowatch._settings import LAUNCH_FOLDER, OWNER, PARENT, PARENT_FOLDER

_JOB_IDS = ("SLURM_JOB_ID", "LSB_JOBID", "PBS_JOBID")


def _scheduler_job() -> str:
    return "/".join(os.environ.get(name, "") for name in _JOB_IDS).strip("/")


def stamp() -> str:
    """The value of `OWNER` for this process."""
    return f"{machine_id()} {os.getpid()} {start_ticks(os.getpid())} {_scheduler_job()}"


def _is_from_another_job() -> bool:
    if OWNER not in os.environ:
        return False
    machine, pid, ticks, job = os.environ[OWNER].split(" ", 3)
    # `zerowatch run -- srun ...` on a login node is in no job itself, and waits for the one that it starts.
    is_awaited = not job and os.environ.get("ENVIRONMENT") != "BATCH" and os.environ.get(PARENT) != "rank"
    if job != _scheduler_job() and not is_awaited:
        return True
    return machine == str(machine_id()) and ticks != str(start_ticks(int(pid)))


def forget_other_job() -> None:
    if _is_from_another_job():
        for name in (LAUNCH_FOLDER, PARENT, PARENT_FOLDER, OWNER):
            os.environ.pop(name, None)


def leave_parent(is_launcher: bool) -> None:
    """This process is about to record. Either its parent only starts the job, or the parent is another job."""
    forget_other_job()
    folder = os.environ.pop(PARENT_FOLDER, None)
    if folder is None:
        return
    if Path(folder, layout.EVENTS_FILE).exists():
        os.environ.pop(LAUNCH_FOLDER, None)
    elif is_launcher or os.environ.get(PARENT) == "script":
        # As LLaMA-Factory's command does. Under srun it has a rank's variables, and is still no rank.
        with tolerating(OSError):
            Path(folder, layout.DELEGATED_FILE).write_text(f"{os.getpid()}\n")


def announce_launch(launch: Path) -> None:
    os.environ.pop(PARENT, None)
    os.environ.update({LAUNCH_FOLDER: str(launch), OWNER: stamp()})


def announce_rank(folder: Path, is_alone: bool) -> None:
    os.environ.update({PARENT: "script" if is_alone else "rank", PARENT_FOLDER: str(folder), OWNER: stamp()})
