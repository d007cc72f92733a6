"""Files that are missing, or that their real reader would refuse."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from zerowatch._check.config import Config
from zerowatch._check.job import Job
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._errors import UnreadableInput


def _has_auto(values: Any) -> bool:
    return values == "auto" or (isinstance(values, dict) and any(map(_has_auto, values.values())))


def _missing(job: Job) -> Iterator[Finding]:
    for config, key, kind in job.missing:
        unchecked = "it was not checked" if kind == "accelerate" and job.stage else "nothing about ZeRO was checked"
        yield Finding(
            f"{str(config.get(key))[:200]} is not here, so {unchecked}",
            severity="warning",
            sites=[config.site(key)],
            evidence=[f"It was looked for from the current folder, and from each one above {config.path}."],
            fix="give check that file too, or run it where the job is started",
        )


def _syntax(job: Job, config: Config) -> Iterator[Finding]:
    if config.file is None or config.within:
        return
    # DeepSpeed's own reader takes Hjson. Only Trainer and accelerate fill in "auto", and they use json.load.
    is_strict = config.kind != "deepspeed" or job.trainer.values or job.accelerate.values or _has_auto(config.values)
    if not config.file.is_json and config.kind == "deepspeed" and is_strict:
        yield Finding(
            f"{config.path} is YAML, and Trainer and accelerate read DeepSpeed's file as JSON",
            severity="warning",
            confidence="likely",
            fix="write it as JSON, unless the script loads it itself",
        )
    if config.file.not_strict:
        line, reason = config.file.not_strict
        refusal = "cannot read" if is_strict else "could not read"
        yield Finding(
            f"Trainer and accelerate {refusal} {config.path}: {reason}",
            severity="error" if is_strict else "info",
            sites=[config.at(line, "not JSON")],
            evidence=["They use json.load. DeepSpeed's own reader is lenient, and the rest was checked as by that."],
            fix="make it plain JSON, in UTF-8 with no byte order mark",
        )
    for line, key in config.file.duplicates:
        if config.file.is_json and not is_strict:
            raise UnreadableInput(f"{config.path}:{line}: the key {key!r} appears twice, which DeepSpeed refuses")
        yield Finding(
            f"{key} appears twice, and only the last counts",
            severity="warning",
            sites=[config.at(line, key)],
            fix="remove one",
        )
    for line, key in config.file.missing_spaces:
        yield Finding(
            "this is not valid YAML: a colon needs a space after it",
            sites=[config.at(line, key)],
            evidence=["The rest was checked as if the space were there."],
            fix=f"write `{key}: ...`",
        )


def findings(job: Job) -> Iterator[Finding]:
    yield from _missing(job)
    for config in (job.deepspeed, job.accelerate, job.trainer):
        yield from _syntax(job, config)
    if job.has_foreign_block:
        job.scope.skip(f"the deepspeed block of {job.trainer.path}", "its format is none that zerowatch knows")
    elif job.stage is None and not job.missing and (job.trainer.values or job.accelerate.values):
        job.scope.skip("everything about ZeRO", "these files name no DeepSpeed configuration")
