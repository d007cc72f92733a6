"""A finding that a rank without a recording could have brought about."""

from __future__ import annotations

from collections.abc import Collection

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import rank_list


def leave_open(finding: Finding, missing: Collection[int], reason: str) -> None:
    names = rank_list(sorted(missing))
    finding.confidence = "possible"
    finding.ranks = sorted({*finding.ranks, *missing})
    finding.evidence.append(f"{reason}, and there is no recording of {names}.")
    finding.fix = f"give explain the recording of {names} too"
