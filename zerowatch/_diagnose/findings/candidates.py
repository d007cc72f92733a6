"""Ranks a symptom's known causes by what is in sight. This never proves one."""

from __future__ import annotations

from collections.abc import Callable

from zerowatch._diagnose.findings.finding import Candidate
from zerowatch._known.advice import Advice, changes_of
from zerowatch._known.releases import Versions
from zerowatch._known.symptom import ErrorText, KnownCause, Symptom


def rank_candidates(
    symptom: Symptom,
    error_text: ErrorText,
    versions: Versions,
    is_ruled_out: Callable[[KnownCause], bool] | None = None,
) -> list[Candidate]:
    """Those that the versions, the frames or a recording rule out are left out."""
    candidates = []
    for known in symptom.known_causes:
        if known.releases.exclude(versions) or (known.against and error_text.shows(known.against)):
            continue
        if (known.only_if and not error_text.shows(known.only_if)) or (is_ruled_out and is_ruled_out(known)):
            continue
        is_hinted = known.hint is not None and error_text.shows(known.hint)
        candidate = Candidate(
            cause=known.cause,
            confidence="likely" if is_hinted else "possible",
            summary=known.text,
            fix=known.advice(versions),
        )
        candidates.append(candidate)
    return sorted(candidates, key=lambda candidate: candidate["confidence"] != "likely")


def best_fix(candidates: list[Candidate]) -> str:
    if not candidates:
        return Advice("none of the known causes fits these versions and frames")
    first = candidates[0]
    if first["confidence"] == "likely" or len(candidates) == 1:
        return first["fix"]
    return Advice(f"if it is the first of those causes, {first['fix']}", *changes_of(first["fix"]))
