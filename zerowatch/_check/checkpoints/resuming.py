"""Whether the job that some configuration files describe can go on from a checkpoint."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from zerowatch._check.checkpoints.folder import trainer_saves
from zerowatch._check.checkpoints.shards import Shards, shard_names
from zerowatch._check.checkpoints.weights import weight_files
from zerowatch._check.config import whole
from zerowatch._check.job import Job
from zerowatch._diagnose.causes.checkpoint_mismatch import CAUSE
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._limits import read_document

# The key for an adapter's rank, and its default. None stands for TRL.
_RANK_KEYS = {
    None: ("lora_r", 16),
    "LLaMA-Factory": ("lora_rank", 8),
    "ms-swift": ("lora_rank", 8),
    "axolotl": ("lora_r", None),
}
_ADAPTER = "adapter_config.json"
_RANK = "the adapter's rank against the checkpoint's"


def _mismatch(summary: str, site: Site, fix: str) -> Finding:
    return Finding(summary, cause=CAUSE.code, confidence="likely", sites=[site], fix=f"{fix}, or start a new run")


def _saved_rank(file: Path) -> int | None:
    try:
        return whole(json.loads(read_document(file) or "")["r"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _adapter(job: Job, folder: Path) -> Iterator[Finding]:
    has_adapter = (folder / _ADAPTER).is_file()
    if job.trainer.get("use_peft") is None or not (has_adapter or weight_files(folder)):
        job.scope.skip(_RANK, "it takes the trainer's file with its PEFT settings, and a checkpoint with weights")
        return
    site = job.trainer.site("use_peft")
    if job.uses_peft != has_adapter:
        held, trained = ("an adapter", "the whole model") if has_adapter else ("a whole model", "an adapter")
        yield _mismatch(f"{folder.name} holds {held}, and this job trains {trained}", site, "train it as it was saved")
    if not (job.uses_peft and has_adapter):
        return
    key, default = _RANK_KEYS[job.framework]
    rank = whole(job.trainer.get(key, default))
    saved = _saved_rank(folder / _ADAPTER)
    if rank is None or saved is None:
        job.scope.skip(_RANK, "one of the two is not given as a number")
        return
    job.scope.add(_RANK)
    if rank != saved:
        given = "" if key in job.trainer.values else " by default"
        summary = f"{folder.name} holds an adapter of rank {saved}, and this job's {key} is {rank}{given}"
        yield _mismatch(summary, job.trainer.site(key) if not given else site, f"set {key} to {saved}")


def _stage(job: Job, folder: Path) -> Iterator[Finding]:
    """Stages 1 and 2 save alike."""
    tag = next((path for path in (folder, *sorted(folder.iterdir())) if shard_names(path)), None)
    saved = Shards(tag).stage if tag else None
    if saved is None or job.stage is None:
        return
    job.scope.add("the ZeRO stage against the checkpoint's")
    if (saved == 3) != (job.stage == 3):
        site = (
            job.deepspeed.site("zero_optimization.stage")
            if job.deepspeed.values
            else job.accelerate.site("deepspeed_config.zero_stage")
        )
        yield _mismatch(
            f"{folder.name} was saved at ZeRO stage {saved}, and this job runs stage {job.stage}",
            site,
            f"use stage {saved}",
        )


def findings(job: Job, path: Path) -> Iterator[Finding]:
    folder = next(iter(trainer_saves(path)), path.absolute())
    yield from _adapter(job, folder)
    yield from _stage(job, folder)
