"""The configuration meant ZeRO-3 on several ranks, and the job runs something else."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from zerowatch._format import notes
from zerowatch._known.advice import Advice, Change
from zerowatch._known.warning import EarlyWarning, LiveJob

CORRECT_THE_KEY = Advice(
    'write it as "zero_optimization": {"stage": 3}', Change("deepspeed", "zero_optimization.stage", 3)
)
_JOIN_ONE_GROUP = (
    "make the processes join one group: with accelerate, choose distributed_type DEEPSPEED; on a CPU, build "
    'PartialState(backend="gloo") first'
)
_LAUNCH_FOR_DEEPSPEED = "launch with distributed_type DEEPSPEED and without use_cpu or ACCELERATE_USE_CPU"


@dataclass(frozen=True)
class Reason:
    text: str
    fix: str
    are_ranks_alone: bool = False


def _says_stage_3(key: str, value: Any, path: str) -> bool:
    if value not in (3, "3") or path == "zero_optimization.stage" or "pipe" in path:
        return False
    is_about_zero = path == key or re.search("zero|deepspeed|optimi[sz]ation", path.lower())
    return bool(is_about_zero and re.search(r"stag|^zero$|zero.?opt", key.lower()))


def stray_stage_3(config: dict[str, Any], prefix: str = "") -> str | None:
    """Where a configuration says "stage 3" under a key that DeepSpeed does not read."""
    for key, value in config.items():
        path = f"{prefix}{key}"
        if isinstance(value, dict):
            if found := stray_stage_3(value, f"{path}."):
                return found
        elif _says_stage_3(str(key), value, path):
            return path
    return None


def why_not_zero3(note: notes.Engine | notes.Setup, launched: int) -> Reason | None:
    """Why a job that was meant to run ZeRO-3 on `launched` ranks does not."""
    if isinstance(note, notes.Engine) and note.stage != 3 and (key := stray_stage_3(note.config)):
        return Reason(f"DeepSpeed does not read the key {key}, and runs stage {note.stage}", CORRECT_THE_KEY)
    stage = note.stage if isinstance(note, notes.Engine) else note.configured_stage
    if stage != 3:
        return None
    if launched > 1 and note.world == 1:
        text = f"{launched} processes were launched, and each believes that it is alone"
        return Reason(text, _JOIN_ONE_GROUP, are_ranks_alone=True)
    if isinstance(note, notes.Accelerator) and note.runs != "DEEPSPEED":
        text = f"accelerate will build no DeepSpeed engine: its distributed type is {note.runs}"
        return Reason(text, _LAUNCH_FOR_DEEPSPEED)
    if (
        isinstance(note, notes.Trainer)
        and note.wrapper
        and not (note.has_engine or note.wrapper.startswith("DeepSpeed"))
    ):
        runs = "DDP" if note.world > 1 else "the plain model"
        return Reason(f"the trainer built no DeepSpeed engine, and runs {runs}", _LAUNCH_FOR_DEEPSPEED)
    return None


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Engine | notes.Setup) and (reason := why_not_zero3(note, job.world)):
        return EarlyWarning(note, f"ZeRO-3 was asked for, but {reason.text}", reason.fix)
    return None
