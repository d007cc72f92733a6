"""Checks a job's configuration files and library versions before it is started. Imports no training library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from zerowatch._check import arithmetic, environment, keys, options, versions
from zerowatch._check.configs import read_configs
from zerowatch._check.job import Job
from zerowatch._diagnose.findings.finding import Diagnosis, by_severity


def check(paths: Sequence[str], ranks: int | None, rows: int | None, assumed: Mapping[str, str]) -> Diagnosis:
    """`assumed` are versions to use instead of the installed ones."""
    installed = environment.installed_versions()
    job = Job(read_configs(paths), {**installed, **assumed}, ranks, rows, is_deepspeed_local="deepspeed" not in assumed)
    findings = [finding for part in (keys, arithmetic, options, versions) for finding in part.findings(job)]
    if problem := environment.auto_enable_problem():
        findings.append(problem)
    notes = [*job.notes, *environment.describe(job.versions, works=problem is None)]
    return Diagnosis("unknown", by_severity(findings), notes)
