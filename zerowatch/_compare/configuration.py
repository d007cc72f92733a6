"""All that a recording knows of how its job was set up."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from zerowatch._format import layout, notes, tables
from zerowatch._read.process import Process
from zerowatch._source import COMMIT

# These differ from one launch to the next, and say nothing of the job.
_OF_THE_LAUNCH = ("RANK", "MASTER_", "_ID", "RESTART", "SLURM_PROCID", "NODELIST")


_HASHES = {"layout_hash": "the weights have other names or shapes", "fingerprint": "the data's fingerprint changed"}
_FROM_THE_MODEL = ("modules", "elements", "trainable_elements")
# In these, what only one run has may just not have been loaded or recorded yet.
_PARTLY_KNOWN = ("job", "versions", "model", "data", "source")


class Change(NamedTuple):
    section: str
    setting: str
    here: Any
    there: Any

    def __str__(self) -> str:
        if self.setting in _HASHES:
            return _HASHES[self.setting]
        if self.section == "source" and self.setting != COMMIT:
            return f"{self.setting} changed"
        there, here = ("unset" if value is None else value for value in (self.there, self.here))
        prefix = f"{self.section} " if self.setting in ("name", "rows") else ""
        return f"{prefix}{self.setting} {there} -> {here}"


def _model(process: Process, engine: notes.Engine) -> dict[str, Any]:
    table = next((table for table in process.names.model_tables if table.id == engine.model), None)
    if table is None:
        return {}
    named = [entry for entry in table.state if entry.kind == "parameter"]
    weights: dict[object, tables.StateEntry] = {
        entry[:2] if entry.deepspeed_id is None else entry.deepspeed_id: entry for entry in named
    }
    return {
        "class": table.modules[0].class_,
        "modules": len(table.modules),
        "elements": sum(math.prod(entry.shape or []) for entry in weights.values()),
        "trainable_elements": sum(math.prod(entry.shape or []) for entry in weights.values() if entry.trainable),
        "dtypes": sorted({entry.dtype for entry in named}),
        "layout_hash": layout.stable_key([(table.modules[e.position].name, e.name, e.shape) for e in named]),
    }


def configuration(process: Process) -> dict[str, dict[str, Any]]:
    header = process.header
    engines = process.pinned(notes.Engine)
    trainers = process.pinned(notes.Trainer)
    engine = next((each for each in reversed(engines) if each.trains), engines[0] if engines else None)
    job: dict[str, Any] = {"program": header.program, "ranks": header.world}
    if engine:
        job |= {"device": engine.device_name or engine.device.partition(":")[0], "optimizer": engine.optimizer}
    if trainers:
        job |= {"trainer": trainers[-1].class_, "batches_per_epoch": trainers[-1].batches_per_epoch}
    cwd = f"{header.cwd}{os.sep}"
    return {
        "model": process.origin("model") | (_model(process, engine) if engine else {}),
        "peft": process.origin("peft"),
        "data": process.origin("data"),
        "source": {name.removeprefix(cwd): value for name, value in process.origin("source").items()},
        "job": job,
        "versions": {"python": header.python, **process.versions},
        "deepspeed": copy.deepcopy(engine.config) if engine else {},
        "trainer": dict(trainers[-1].settings) if trainers else {},
        "environment": dict(header.environment),
    }


def flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def changes(here: Process, there: Process) -> list[Change]:
    """A section that one of the two did not record is not compared."""
    ours = configuration(here)
    theirs = configuration(there)
    found = []
    for section in ours:
        new = dict(flat(ours[section]))
        old = dict(flat(theirs[section]))
        if section != "environment" and not (new and old):
            continue
        for key in {**new, **old}:
            is_unknown = section in _PARTLY_KNOWN and None in (new.get(key), old.get(key))
            is_incidental = section == "environment" and any(part in key for part in _OF_THE_LAUNCH)
            if new.get(key) != old.get(key) and not is_unknown and not is_incidental:
                found.append(Change(section, key, new.get(key), old.get(key)))
    return found


def telling(found: list[Change]) -> list[Change]:
    """Without those that only follow from another."""
    changed = {(change.section, change.setting) for change in found}
    followers = set()
    if any(section == "model" and setting != "layout_hash" for section, setting in changed):
        followers.add("layout_hash")
    if ("model", "name") in changed or any(section == "peft" for section, _ in changed):
        followers |= {"layout_hash", *_FROM_THE_MODEL}
    if ("data", "rows") in changed:
        followers |= {"fingerprint", "batches_per_epoch"}
    if ("peft", "peft_type") in changed:
        found = [change for change in found if change.section != "peft" or change.setting in ("peft_type", "lora_r")]
    return [change for change in found if change.setting not in followers]
