"""Diagnoses a job from its console output alone."""

from __future__ import annotations

import os
import re
import signal

from zerowatch._diagnose.findings.candidates import best_fix, rank_candidates
from zerowatch._diagnose.findings.finding import Diagnosis, Finding, Frame, Outcome, Site
from zerowatch._diagnose.findings.shortening import shorten
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.logs.clues import collective_clues, find_clues
from zerowatch._known.causes import job_cancelled
from zerowatch._known.symptom import ErrorText, Symptom
from zerowatch._known.symptoms import rank_disagreement
from zerowatch._logs import triage
from zerowatch._logs.incidents import Incident
from zerowatch._logs.log import Log

_LIBRARY = re.compile(
    r"(site|dist)-packages|/lib/python\d|^<|/bin/[\w-]+$|(^|/)(torch|deepspeed|transformers|accelerate|trl|peft)/"
)
_SIGNAL_NAMES = {-member.value: member.name for member in signal.Signals}
_MOST_FINDINGS = 3
_LONGEST_COMMAND = 63  # a longer one would be wrapped, and pasting it would run only its first line


def _shortened(incident: Incident) -> str:
    return shorten(incident.text)


def _ranks(log: Log, incident: Incident) -> list[int]:
    if incident.code == "sigkill":
        return sorted(rank for rank, code in log.reports.exits.items() if rank is not None and code == -signal.SIGKILL)
    same = triage.identity(incident)
    return sorted({other.rank for other in log.incidents if other.rank is not None and triage.identity(other) == same})


def _sites(incident: Incident) -> list[Site]:
    if incident.kind is None and incident.code in (*triage.AFTEREFFECTS, *triage.ROUTINE, "rank-disagreement"):
        return []  # native code printed it, so any frames above it belong to something else
    own = [Frame(*frame) for frame in dict.fromkeys(reversed(incident.frames)) if not _LIBRARY.search(frame[0])]
    return [Site("the failing call", own[:12])] if own else []


def _describe_unknown(finding: Finding, incident: Incident) -> None:
    if incident.doubtful and not incident.frames:
        code = incident.doubtful[0][0].code
        finding.evidence.append(f"This could be {code}, but other faults print the same text.")
        finding.fix = "give explain the traceback above this line too: its frames tell them apart"
    else:
        finding.evidence.append("This is none of the ZeRO failures that zerowatch knows.")


def _describe_known(finding: Finding, symptom: Symptom, error_text: ErrorText, log: Log) -> None:
    ranked = rank_candidates(symptom, error_text, log.reports.versions)
    hinted_causes = {candidate["cause"] for candidate in ranked if candidate["confidence"] == "likely"}
    finding.summary, finding.symptom = symptom.summary, symptom.code
    finding.confidence = "likely" if hinted_causes else "possible"
    finding.cause = hinted_causes.pop() if len(hinted_causes) == 1 else None
    finding.evidence.insert(0, symptom.meaning)
    finding.candidates = ranked
    finding.fix, finding.wont_help = best_fix(ranked), list(symptom.wont_help)


def _finding(log: Log, incident: Incident) -> Finding:
    clues = find_clues(log, incident)
    finding = Finding(
        f"the job raised {incident.kind}",
        confidence="possible",
        ranks=_ranks(log, incident),
        step=incident.moment.step,
        parameters=clues.parameters,
        sites=_sites(incident),
        error=_shortened(incident) if incident.kind else None,
        evidence=clues.sentences,
    )
    if incident.kind and incident.frames and _LIBRARY.search(incident.frames[-1][0]):
        file, line, function = incident.frames[-1]
        finding.evidence.insert(
            0, f"The last frame shown is {function or 'a library line'} ({os.path.basename(file)}:{line})."
        )
    if incident.handled:
        finding.evidence.append(f"It was raised while handling {_shortened(incident.handled)}")
    if incident.symptom is None:
        _describe_unknown(finding, incident)
    else:
        tags = "".join(f"clue:{tag};" for tag in clues.tags)
        error_text = ErrorText(incident.error_text.message, incident.error_text.context + tags)
        _describe_known(finding, incident.symptom, error_text, log)
    return finding


def _aftermath(log: Log, root: Finding) -> list[str]:
    lines = []
    cut_off = {other.rank for other in log.incidents if other.rank is not None and triage.is_about_a_peer(other)}
    if root.ranks and (cut_off := cut_off - set(root.ranks)):
        lines.append(f"The connection or timeout error on {rank_list(cut_off)} is a consequence.")
    return lines + _launcher_mistake(log, root)


def _launcher_mistake(log: Log, root: Finding) -> list[str]:
    blamed = log.reports.launcher_blames
    if blamed is None or not root.ranks or blamed in root.ranks:
        return []
    return [f'torchrun\'s "Root Cause" names rank {blamed}, which is only the first that it saw exit.']


def _routine_messages(log: Log) -> list[Finding]:
    latest = {incident.code: incident for incident in log.incidents if triage.is_routine(incident)}
    findings = [_finding(log, latest[code]) for code in sorted(latest, key=str)]
    for finding in findings:
        finding.severity = "info" if finding.symptom == "trace-cache-invalidated" else "warning"
    return findings


def _survived(log: Log, incident: Incident) -> Finding:
    finding = _finding(log, incident)
    finding.severity = "warning"
    finding.evidence.append("Training went on after it: it was caught, or the job was started again.")
    return finding


def _unseen_failure(log: Log) -> tuple[Outcome, list[Finding]] | None:
    """Only the launcher's report is here, or the peers' errors."""
    lost = next((incident for incident in log.incidents if incident.kind and triage.is_about_a_peer(incident)), None)
    exits = [(rank, code) for rank, code in log.reports.exits.items() if code]
    if not (lost or exits or any(map(triage.is_wrapper, log.incidents))):
        return None
    # A launcher sends SIGTERM to the ranks that are left.
    rank, code = min(exits, key=lambda exit: (exit[1] == -signal.SIGTERM, exit[1] > 0), default=(None, 0))
    if code in _SIGNAL_NAMES:
        how = f"died of {_SIGNAL_NAMES[code]}"
    else:
        how = f"exited with code {code}" if code else "went away"
    finding = Finding(
        f"a process {how}, and its own error is not in this log",
        confidence="possible",
        ranks=[] if rank is None else [rank],
        error=_shortened(lost) if lost else None,
        evidence=["This log has only the launcher's report, or other ranks losing their connection."],
        fix="give explain the whole log, or every rank's and host's: the real error is further up, or elsewhere",
    )
    return "killed" if code < 0 else "crashed", [finding]


def _without_a_failure(log: Log) -> tuple[Outcome, list[Finding]]:
    if from_destructor := next((item for item in log.incidents if item.is_ignored and item.symptom), None):
        return "crashed", [_finding(log, from_destructor)]
    if log.reports.was_cancelled or any(incident.kind in triage.INTERRUPTIONS for incident in log.incidents):
        stop = Finding(
            "the job was interrupted, or told to stop",
            cause=job_cancelled.CAUSE.code,
            severity="info",
            confidence="likely",
        )
        return "killed", [*_routine_messages(log), stop]
    return _unseen_failure(log) or ("unknown", _routine_messages(log))


def _script(log: Log) -> str | None:
    outermost = (incident.frames[0] for incident in log.incidents if incident.frames)
    scripts = (file for file, _, function in outermost if function == "<module>" and not _LIBRARY.search(file))
    return log.reports.script or next((os.path.basename(file) for file in scripts), None)


def _next_step(log: Log) -> str:
    """A log seldom proves a cause, and a recording can."""
    reports = log.reports
    if reports.recording:
        return f"this run was recorded, which tells more: zerowatch explain {reports.recording}"
    if reports.command and len(reports.command) <= _LONGEST_COMMAND:
        return f"to record a rerun: zerowatch run -- {reports.command}"
    return f"to record the next run, enter `export ZEROWATCH=1` and start {_script(log) or 'the job'} as before"


def _diagnose(log: Log) -> Diagnosis:
    triage.settle_doubts(log)
    notes = list(log.notes)
    if failures := triage.real_failures(log):
        findings = [_finding(log, incident) for incident in failures[:_MOST_FINDINGS]]
        findings[0].evidence += _aftermath(log, findings[0])
        outcome: Outcome = "killed" if findings[0].symptom == "sigkill" else "crashed"
    else:
        outcome, findings = _without_a_failure(log)
        survived = triage.survived_errors(log)
        if known := next((incident for incident in survived if incident.symptom), None):
            findings.insert(0, _survived(log, known))
        elif survived:
            notes.append(f"training went on after {_shortened(survived[0])}")
        elif log.has_traceback and not any(incident.kind for incident in log.incidents):
            notes.append("a traceback begins in this log, but its last line, the error, is missing")
    return Diagnosis(outcome, findings, notes)


def diagnose_log(log: Log) -> Diagnosis:
    diagnosis = _diagnose(log)
    diagnosis.notes.append(_next_step(log))
    return diagnosis


def add_log(recorded: Diagnosis, log: Log) -> None:
    """A recording knows more, but only the console has what native code and the scheduler printed."""
    logged = _diagnose(log)
    recorded.notes += logged.notes
    if not logged.has_error:
        return
    seen = logged.findings[0]
    if not recorded.has_error:
        if recorded.outcome == "completed":
            recorded.notes.append("the log shows a failure and the recording none: they may be of different runs")
        recorded.findings = [*logged.findings, *recorded.findings]
        return
    root = recorded.findings[0]
    where = f" on {rank_list(seen.ranks)}" if seen.ranks else ""
    root.evidence.append(f"The log shows {seen.symptom or seen.error or seen.summary}{where}.")
    if seen.symptom == rank_disagreement.SYMPTOM.code and rank_disagreement.SYMPTOM.meaning not in root.evidence:
        root.evidence.append(rank_disagreement.SYMPTOM.meaning)
    if failures := triage.real_failures(log):
        root.evidence += collective_clues(log, failures[0]).sentences + _launcher_mistake(log, seen)
    if root.error is None:
        root.symptom = root.symptom or seen.symptom
