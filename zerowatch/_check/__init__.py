"""Checks a job's configuration files and library versions before it is started. Imports no training library."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from zerowatch._check import arithmetic, environment, files, keys, memory_floor, options, refusals, versions
from zerowatch._check.checkpoints import resuming
from zerowatch._check.checkpoints.folder import check_checkpoint
from zerowatch._check.configs import read_configs
from zerowatch._check.job import Job
from zerowatch._check.model_sizes import is_model_config, read_model_sizes
from zerowatch._diagnose.findings.finding import Diagnosis, Finding
from zerowatch._errors import UnreadableInput

_MOST_OF_A_PART = 30


def configuration_findings(job: Job) -> list[Finding]:
    parts = (files, keys, arithmetic, options, refusals, versions)
    return [finding for part in parts for finding in itertools.islice(part.findings(job), _MOST_OF_A_PART)]


def check(
    paths: Sequence[str],
    ranks: int | None,
    rows: int | None,
    assumed: Mapping[str, str],
    model: str | None = None,
    device_memory: float | None = None,
    has_adapter: bool = False,
    checkpoint: Path | None = None,
) -> Diagnosis:
    """`assumed` are versions to use instead of the installed ones. `device_memory` is in GiB."""
    model = model or next(filter(is_model_config, paths), None)
    paths = [path for path in paths if path != model]
    if device_memory is not None and model is None:
        raise UnreadableInput("--device-memory needs a model's config.json, as --model")
    installed = environment.installed_versions()
    job = Job(read_configs(paths, ranks), {**installed, **assumed}, ranks, rows)
    findings = configuration_findings(job)
    if has_adapter:  # by a rehearsal, which has seen what the findings above would only guess
        job.trainer.implied["use_peft"] = True
    if model:
        findings += memory_floor.findings(job, read_model_sizes(model), device_memory)
    elif job.stage == 3:
        job.scope.skip("the memory floor", "it takes --model and --device-memory")
    if problem := environment.auto_enable_problem():
        findings.append(problem)
    notes = [*job.notes, *environment.describe(job.versions, works=problem is None, is_the_subject=not paths)]
    if checkpoint is None:
        return job.scope.diagnosis(findings, notes)
    saved = check_checkpoint(checkpoint, job.ranks)
    findings += [*saved.findings, *resuming.findings(job, checkpoint)]
    diagnosis = job.scope.diagnosis(findings, [*(f"taken by itself, {note}" for note in saved.notes), *notes])
    diagnosis.examined += saved.examined
    diagnosis.not_examined += saved.not_examined
    return diagnosis
