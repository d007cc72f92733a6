"""The environment variables that steer the recorder."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path

from zerowatch._console import say
from zerowatch._interruptions import tolerating

DEFAULT_FOLDER = "zerowatch-runs"
OFF = ("", "0", "false", "off", "no")

# Passed from one zerowatch process to its children. Private.
LAUNCH_FOLDER = "_ZEROWATCH_LAUNCH"  # set by a hooked launcher, which will have the last word
PARENT = "_ZEROWATCH_PARENT"  # "rank" or "script": an ancestor records, so this process is probably its helper
PARENT_FOLDER = "_ZEROWATCH_PARENT_FOLDER"  # where that ancestor records, so that a job which it starts can tell it
OWNER = "_ZEROWATCH_OWNER"  # the process that last set one of these, and the scheduler's job that it ran in
RAISE = "_ZEROWATCH_RAISE"  # tests: let a fault inside zerowatch raise


def recordings_folder() -> Path:
    return Path(os.environ.get("ZEROWATCH_DIR") or DEFAULT_FOLDER).expanduser().absolute()


def is_deep() -> bool:
    return os.environ.get("ZEROWATCH", "").strip().lower() == "deep"


def is_strict() -> bool:
    return os.environ.get("ZEROWATCH_STRICT", "").strip().lower() not in OFF


def wants_compiled_core() -> bool:
    return os.environ.get("ZEROWATCH_COMPILED", "").strip().lower() not in OFF[1:]


def sends_all_to_wandb() -> bool:
    return os.environ.get("ZEROWATCH_WANDB", "").strip().lower() == "all"


def _positive(name: str, default: float) -> float:
    text = os.environ.get(name, "").strip()
    with tolerating(ValueError):
        if 0 < (value := float(text or default)) < math.inf:
            return value
    say(f"{name} must be a positive number, not {text!r}; using {default:g}")
    return default


@dataclass(frozen=True)
class Settings:
    folder: Path
    strict: bool
    guards: bool
    stall_seconds: float
    keep_runs: int

    @classmethod
    def from_environment(cls) -> Settings:
        return cls(
            folder=recordings_folder(),
            strict=is_strict(),
            guards=os.environ.get("ZEROWATCH_GUARD", "").strip().lower() not in OFF,
            stall_seconds=_positive("ZEROWATCH_STALL", 180),
            keep_runs=math.ceil(_positive("ZEROWATCH_KEEP", 20)),
        )
