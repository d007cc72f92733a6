"""Diagnoses a job from its console output alone."""

from __future__ import annotations

import os
import signal

from zerowatch._diagnose.causes import job_cancelled
from zerowatch._diagnose.findings.finding import Diagnosis, Finding, Outcome, by_severity
from zerowatch._diagnose.findings.shortening import shorten
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.logs.clues import collective_clues
from zerowatch._diagnose.logs.curves import curve_findings
from zerowatch._diagnose.logs.failure import finding_for
from zerowatch._diagnose.logs.hang import explain_hang
from zerowatch._diagnose.model.endings.call_stack import printed_frame
from zerowatch._known.symptoms import rank_disagreement
from zerowatch._logs import triage
from zerowatch._logs.incidents import Incident
from zerowatch._logs.log import Log

_SIGNAL_NAMES = {-member.value: member.name for member in signal.Signals}
_MOST_FINDINGS = 3
_LONGEST_COMMAND = 63  # a longer one would be wrapped, and pasting it would run only its first line


def _cut_off_ranks(log: Log) -> set[int]:
    return {other.rank for other in log.incidents if other.rank is not None and triage.is_about_a_peer(other)}


def _aftermath(log: Log, root: Finding) -> list[str]:
    lines = []
    cut_off = _cut_off_ranks(log)
    if root.ranks and (cut_off := cut_off - set(root.ranks)):
        lines.append(f"The connection or timeout error on {rank_list(cut_off)} is only a consequence of this.")
    return lines + _launcher_mistake(log, root)


def _launcher_mistake(log: Log, root: Finding) -> list[str]:
    blamed = log.reports.launcher_blames
    if blamed is None or not root.ranks or blamed in root.ranks:
        return []
    return [f'torchrun\'s "Root Cause" names rank {blamed}, which is only the first that it saw exit.']


def _routine_messages(log: Log) -> list[Finding]:
    latest = {incident.code: incident for incident in log.incidents if triage.is_routine(incident)}
    findings = [finding_for(log, latest[code]) for code in sorted(latest, key=str)]
    for finding in findings:
        finding.severity = "info" if finding.symptom == "trace-cache-invalidated" else "warning"
    return findings


def _survived(log: Log, incident: Incident) -> Finding:
    finding = finding_for(log, incident)
    finding.severity = "warning"
    finding.evidence.append("Training went on after it: it was caught, or the job was started again.")
    return finding


def _lost_contact(lost: Incident, ranks: set[int]) -> Finding:
    return Finding(
        "a rank lost contact with another: that one ended or hangs, or the network failed",
        confidence="possible",
        ranks=sorted(ranks),
        error=shorten(lost.text),
        evidence=["These look the same from here, and this log has no error from the other side."],
        fix="give explain the whole log, or every rank's and host's. If none has another error, check the network "
        "between the hosts: NCCL_DEBUG=INFO shows which interface NCCL chose, and NCCL_SOCKET_IFNAME sets it",
    )


def _only_the_exit(log: Log, rank: int | None, code: int, lost: Incident | None) -> Finding:
    if code in _SIGNAL_NAMES:
        how = f"died of {_SIGNAL_NAMES[code]}"
    else:
        how = f"exited with code {code}" if code else "failed"
    finding = Finding(
        f"a process {how}, and its own error is not in this log",
        confidence="possible",
        ranks=[] if rank is None else [rank],
        error=shorten(lost.text) if lost else None,
        evidence=["This log has only the launcher's report, or other ranks losing their connection."],
        fix="give explain the whole log, or every rank's and host's: the real error is further up, or elsewhere",
    )
    if complaint := log.reports.complaint:
        finding.summary = f"a process {how}, with no Python exception"
        finding.evidence = [f"The last complaint in the log, which may be unrelated: {shorten(complaint)}"]
        finding.fix = "start from that line, or give explain every rank's and host's log"
    return finding


def _unseen_failure(log: Log) -> tuple[Outcome, list[Finding]] | None:
    """Only the launcher's report is here, or the peers' errors."""
    lost = next((incident for incident in log.incidents if incident.kind and triage.is_about_a_peer(incident)), None)
    exits = [(rank, code) for rank, code in log.reports.exits.items() if code]
    if not (lost or exits or any(map(triage.is_wrapper, log.incidents))):
        return None
    # A launcher sends SIGTERM to the ranks that are left.
    rank, code = min(exits, key=lambda exit: (exit[1] == -signal.SIGTERM, exit[1] > 0), default=(None, 0))
    cut_off = _cut_off_ranks(log)
    # A rank that loses a connection exits too, so such an exit does not show that a peer went first.
    is_explained = code in (0, -signal.SIGTERM) or (code > 0 and (rank in cut_off or rank is None or not cut_off))
    if lost and is_explained:
        return "killed" if code < 0 else "crashed", [_lost_contact(lost, cut_off)]
    finding = _only_the_exit(log, rank, code, lost)
    return "killed" if code < 0 else "crashed", [finding]


def _without_a_failure(log: Log) -> tuple[Outcome, list[Finding]]:
    if from_destructor := next((item for item in log.incidents if item.is_ignored and item.symptom), None):
        return "crashed", [finding_for(log, from_destructor)]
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
    scripts = (frame[0] for frame in outermost if frame[2] == "<module>" and not printed_frame(*frame).library)
    return log.reports.script or next((os.path.basename(file) for file in scripts), None)


def _next_step(log: Log) -> str:
    """A log seldom proves a cause, and a recording can."""
    reports = log.reports
    if reports.recording:
        return f"this run was recorded, which tells more: zerowatch explain {reports.recording}"
    if reports.command and len(reports.command) <= _LONGEST_COMMAND:
        return f"to record a rerun: zerowatch run -- {reports.command}"
    return f"to record the next run, enter `export ZEROWATCH=1` and start {_script(log) or 'the job'} as before"


def _remarks(log: Log) -> list[str]:
    """On a log in which no failure was found."""
    remarks = []
    if survived := triage.survived_errors(log):
        remarks.append(f"the job went on after {shorten(survived[0].text)}")
    elif log.reports.complaint:
        remarks.append(f"the last complaint in this log, which may be harmless: {shorten(log.reports.complaint)}")
    if log.passed_over:
        remarks.append(f"not read, since they are not named as logs are: {some(log.passed_over)}. Name any that is one")
    return remarks


def _cut_traceback() -> Finding:
    return Finding(
        "a traceback begins in this log, but its last line, the error, is missing",
        severity="warning",
        confidence="possible",
        fix="give explain the rest of the log",
    )


def _of_failures(log: Log, failures: list[Incident]) -> tuple[Outcome, list[Finding]]:
    outcome: Outcome
    if failures:
        findings = [finding_for(log, incident) for incident in failures[:_MOST_FINDINGS]]
        findings[0].evidence += _aftermath(log, findings[0])
        outcome = "killed" if failures[0].code in triage.KILLS and not failures[0].kind else "crashed"
    else:
        outcome, findings = _without_a_failure(log)
        if known := next((incident for incident in triage.survived_errors(log) if incident.symptom), None):
            findings.insert(0, _survived(log, known))
    return outcome, findings


def _diagnose(log: Log) -> Diagnosis:
    triage.settle_doubts(log)
    failures = triage.real_failures(log)
    outcome, findings = _of_failures(log, failures)
    dumps = [dump for dump in log.dumps.values() if dump.crashed is None]
    is_only_an_ending = not failures or failures[0].code in (*triage.ON_PEERS, "scheduler-stop")
    if is_only_an_ending and (hang := explain_hang(dumps)):
        findings.insert(0, hang)
        outcome = "stalled" if outcome == "unknown" else outcome
    for curve in curve_findings(log):
        findings = [*(finding for finding in findings if finding.symptom != curve.symptom or finding.error), curve]
    if not findings and log.has_traceback and not any(incident.kind for incident in log.incidents):
        findings = [_cut_traceback()]
    return Diagnosis(outcome, by_severity(findings), [*log.notes, *([] if findings else _remarks(log))])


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
