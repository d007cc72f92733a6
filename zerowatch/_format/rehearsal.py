"""How the processes inside a rehearsal and the command outside talk: a plan goes in, and reports come out."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

PLAN_VARIABLE = "_ZEROWATCH_REHEARSAL"  # holds the plan, as JSON
RANKS = 2
Stage = Literal["steps", "epoch", "evaluation", "generation", "checkpoint", "save", "end", "resume", "load"]
# launch: the launcher was reached. trial, trial-end: the script is run once. model, schedule, batch: what was shrunk.
# replaced, skipped: a sentence. limit: the rehearsal cannot go on, by no fault of the job's. fetch: a Hub repository.
# config: a DeepSpeed file that the script names. unloadable: what is wrong with the saved model.
# reference: a reference run begins. base-stage: the first of them has reached a stage. not-compared: one has no result.
# In a search: ready: the parent waits for an order. done: it has carried one out. choices: what the job has set.
# entered: one of the plan's methods was called.
Kind = Literal[
    "launch", "trial", "trial-end", "stage", "model", "schedule", "batch", "replaced", "skipped", "limit", "fetch",
    "unloadable", "config", "reference", "base-stage", "not-compared", "ready", "done", "choices", "entered",
]  # fmt: skip


@dataclass(frozen=True)
class Report:
    kind: Kind
    text: str = ""
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    scratch: str
    began: float
    deadline: float
    has_references: bool
    is_full_size: bool
    is_confined: bool
    real_ranks: int | None  # None: as many as the command asks for
    is_search: bool = False
    takes_orders: bool = False  # the parent stays, and forks a rehearsal for each plan in the folder "orders"
    changes: list[dict[str, Any]] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)  # "module:Class.method", through which the job failed
    least_batches: int = 0  # so that a change of the accumulation leaves no row out

    @classmethod
    def from_environment(cls) -> Plan:
        return cls(**json.loads(os.environ[PLAN_VARIABLE]))

    def as_text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def log(self) -> Path:
        return Path(self.scratch, "console.log")

    def folder(self, name: str) -> Path:
        folder = Path(self.scratch, name)
        folder.mkdir(exist_ok=True)
        return folder

    def send(self, report: Report) -> None:
        with Path(self.scratch, "reports").open("ab", buffering=0) as file:
            file.write(json.dumps(asdict(report)).encode() + b"\n")

    def reports(self) -> list[Report]:
        path = Path(self.scratch, "reports")
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # the last may be half written
        return [Report(**json.loads(line)) for line in lines]
