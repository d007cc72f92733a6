"""DeepSpeed could not read its configuration.

The commonest reason is `"auto"`. Only Trainer and accelerate fill that in, and DeepSpeed itself takes it for text.
Otherwise a key is unknown, or a value is of the wrong type.

It also checks the total batch against the number of ranks, which is 1 until the process group exists.

**Fix.** Put numbers in the place of `"auto"` before DeepSpeed reads the configuration. `zerowatch check FILE` finds
unknown keys.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes

_FILL_IN = 'put values in the place of "auto" before DeepSpeed reads the configuration, or let Trainer build the engine'
_CORRECT_THE_KEY = "correct the key that the error names; zerowatch check FILE says which keys this DeepSpeed reads"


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
    is_about_the_batch = failure.frames_in("_batch_assertion") and failure.note.type == "AssertionError"
    if is_about_the_batch and has_no_group and not failure.process.header.joined_late:
        if case.run.world == 1:
            return None
        return failure.finding(
            "DeepSpeed read its configuration before the process group existed",
            sites=sites,
            evidence=[f"So it checked the total batch against one rank, and this job has {case.run.world}."],
            fix="call deepspeed.init_distributed() before that line",
            wont_help=["changing the batch sizes to fit"],
        )
    if is_about_the_batch or failure.symptom is not None:
        return None
    # Some sections take "auto" in DeepSpeed itself, so the error must be one that text would raise.
    if (keys := list(_auto_keys(config))) and (failure.note.type == "TypeError" or "'auto'" in failure.message):
        evidence = [f'These are still "auto", which only Trainer and accelerate fill in: {some(keys, 6)}.']
        return failure.finding('DeepSpeed was given "auto" for a value', sites=sites, evidence=evidence, fix=_FILL_IN)
    evidence = ["It raised this while it read the configuration, before it had built anything."]
    return failure.finding("DeepSpeed rejected its configuration", sites=sites, evidence=evidence, fix=_CORRECT_THE_KEY)


CAUSE = Cause("config-rejected", __doc__, symptoms=("batch-config-mismatch",), explain=explain)
