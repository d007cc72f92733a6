"""One library used a private part of another, which the installed release does not have.

TRL, accelerate and transformers reach into DeepSpeed's insides, and into each other's. A private name can change in
any release, so a pair that was never tested together fails at the first such use, which may come late in a job.

**Fix.** Upgrade the library that asks, or go back to an older release of the other. `zerowatch bisect` finds which.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.describe.libraries import add_known_bug, library_name, try_another_release, with_release
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._known.advice import either
from zerowatch._known.releases import TRAINING_STACK


def describe(case: Case, failure: Failure) -> Finding | None:
    missing = failure.note.missing_attribute
    frame = failure.frames[-1] if failure.frames else None
    if missing is None or frame is None or not missing.name.startswith("_"):
        return None
    asker = frame.package or ""
    # A model lacks a private name for another reason: it is not the wrapper that was expected. torch raises that.
    if asker == missing.package or asker not in TRAINING_STACK or missing.package not in TRAINING_STACK:
        return None
    versions = failure.process.versions
    finding = failure.finding(
        f"{with_release(asker, versions)} does not fit {with_release(missing.package, versions)}",
        confidence="likely",
        evidence=[
            f"In {frame.name}, {library_name(asker)} uses {missing.owner}.{missing.name}, which is private to "
            f"{library_name(missing.package)}. This release does not have it."
        ],
        fix="",
    )
    add_known_bug(failure, finding)
    older = f"use an older release of {library_name(missing.package)}"
    finding.fix = finding.fix or either(try_another_release(asker, versions), older)
    return finding


CAUSE = Cause("releases-disagree", __doc__, symptoms=("hook-version-skew",), describe=describe, is_fixed_in_code=False)
