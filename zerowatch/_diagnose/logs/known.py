"""Offers a symptom's known causes, less those that the log rules out."""

from __future__ import annotations

from zerowatch._diagnose.findings.candidates import best_fix, rank_candidates
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._known.symptom import ErrorText, KnownCause, Symptom
from zerowatch._logs.log import Log


def _is_ruled_out(known: KnownCause, error_text: ErrorText, log: Log, is_cut: bool) -> bool:
    if known.needs == "no-launcher":
        return bool(log.reports.exits) or any(incident.rank for incident in log.incidents)
    if known.needs == "stage-3":
        return log.reports.stage not in (None, 3) or error_text.shows(r"zero/stage_1_and_2\.py")
    if is_cut:  # the rest go by frames that are absent
        return False
    if known.needs == "peft":  # its wrapper would stand between the engine and the model
        passes_the_model = error_text.shows(r"runtime/engine\.py.{0,20}in forward.*/modeling_\w+\.py")
        return passes_the_model and not error_text.shows("peft|[Ll]o[Rr][Aa]")
    if known.needs == "called-by-accelerate":
        return error_text.shows("in <module>") and not error_text.shows("accelerate|transformers")
    return False


def describe_known(finding: Finding, symptom: Symptom, error_text: ErrorText, log: Log, is_cut: bool = False) -> None:
    ranked = rank_candidates(
        symptom, error_text, log.reports.versions, lambda known: _is_ruled_out(known, error_text, log, is_cut)
    )
    hinted_causes = {candidate["cause"] for candidate in ranked if candidate["confidence"] == "likely"}
    finding.summary = symptom.summary
    finding.symptom = symptom.code
    finding.confidence = "likely" if hinted_causes else "possible"
    finding.cause = hinted_causes.pop() if len(hinted_causes) == 1 else None
    finding.evidence.insert(0, symptom.meaning)
    finding.candidates = ranked
    finding.fix = best_fix(ranked)
    finding.wont_help = list(symptom.wont_help)
