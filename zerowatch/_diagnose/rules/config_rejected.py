"""Finds the cause `config-rejected` in a recording."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._known.causes import config_rejected as known


def _auto_keys(section: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _auto_keys(value, f"{prefix}{key}.")
        elif value == "auto":
            yield f"{prefix}{key}"


def explain(case: Case, failure: Failure) -> Finding | None:
    config = failure.origin.config or failure.note.config
    if config is None:
        return None
    sites = [failure.site("where it was read")]
    has_no_group = failure.process.has_probe("collectives") and not failure.process.pinned(notes.DefaultGroup)
    if failure.symptom == "batch-config-mismatch" and has_no_group and not failure.process.header.joined_late:
        if case.run.world == 1:
            return None
        return failure.finding(
            "DeepSpeed read its configuration before the process group existed",
            sites=sites,
            evidence=[f"So it checked the total batch against one rank, and this job has {case.run.world}."],
            fix=known.JOIN_FIRST,
            wont_help=["changing the batch sizes to fit"],
        )
    if failure.symptom is not None:
        return None
    # Some sections take "auto" in DeepSpeed itself, so the error must be one that text would raise.
    if (keys := list(_auto_keys(config))) and re.search(r"'str'|'auto'", failure.message):
        evidence = [f'These are still "auto", which only Trainer and accelerate fill in: {some(keys, 6)}.']
        return failure.finding(
            'DeepSpeed was given "auto" for a value', sites=sites, evidence=evidence, fix=known.FILL_IN
        )
    evidence = ["It raised this while it read the configuration, before it had built anything."]
    return failure.finding(
        "DeepSpeed rejected its configuration", sites=sites, evidence=evidence, fix=known.CORRECT_THE_KEY
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=8)
