"""When a search is the next thing to do."""

from __future__ import annotations

from zerowatch._diagnose.findings.finding import Finding

_OF_LIBRARIES = ("releases-disagree", "silent-upstream-bug", "differs-from-reference")
_WITHOUT_A_CAUSE = (None, "rank-raised")
# A miniature on a CPU cannot meet these.
_OF_THE_MACHINE = (
    "collective-timeout", "cross-device", "cuda-error", "fatal-signal", "network-error", "oom-on-gather", "oom-on-load",
    "op-build-failure", "scheduler-stop", "shared-memory", "sigkill", "watchdog-stuck", "wrong-gpu",
)  # fmt: skip


def advice(findings: list[Finding], options: str = "") -> list[str]:
    """If the first finding has no cause, or a library is to blame."""
    top = next((finding for finding in findings if finding.severity != "info"), None)
    if top is None or top.symptom in _OF_THE_MACHINE or top.kind in ("memory", "network", "environment"):
        return []
    is_unexplained = top.cause in _WITHOUT_A_CAUSE and top.error is not None
    if top.batches and (top.phase or "").rpartition(" > ")[2] in ("", "train", "evaluate", "reward"):
        is_unexplained = False  # a reward or a collator met a row, which no setting or release changes
    blames_a_library = top.cause in _OF_LIBRARIES or any(change.kind == "release" for change in top.advised_changes())
    if not (is_unexplained or blames_a_library):
        return []
    return [
        f"next step: `zerowatch bisect {options}-- YOUR COMMAND` tries settings and releases on a miniature of the job"
    ]
