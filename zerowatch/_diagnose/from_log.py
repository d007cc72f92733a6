"""Diagnoses a job from its console output alone: the first real failure, past the noise that follows it."""

from __future__ import annotations

import os
import re
import signal

from zerowatch._diagnose.clues import find_clues
from zerowatch._diagnose.finding import Diagnosis, Finding, Frame, Outcome, Site
from zerowatch._diagnose.leads import best_fix, rank_leads
from zerowatch._diagnose.wording import rank_list
from zerowatch._logs.incidents import Incident
from zerowatch._logs.log import Log
from zerowatch._symptoms import Sighting, is_peer_error

RECORD_NEXT_RUN = (
    "to record the next run and have the cause proved, start it with: zerowatch run -- YOUR_LAUNCH_COMMAND"
)
_WRAPPERS = (
    "ChildFailedError",
    "SignalException",
    "ProcessRaisedException",
    "ProcessExitedException",
    "RayTaskError",
    "ActorDiedError",
    "RayActorError",
    "KeyboardInterrupt",
    "RendezvousConnectionError",
    "RendezvousClosedError",
)
_LIBRARY = re.compile(
    r"(site|dist)-packages|/lib/python\d|^<|/bin/[\w-]+$|(^|/)(torch|deepspeed|transformers|accelerate|trl|peft)/"
)
_ROUTINE = ("trace-cache-invalidated", "loss-scale-overflow")  # jobs print these and go on
_FOLLOWS_FAILURES = ("collective-timeout", "sigkill")


def _code(incident: Incident) -> str | None:
    return incident.symptom.code if incident.symptom else None


def _same(incident: Incident) -> str:
    return (
        _code(incident)
        or f"{incident.kind}:{re.sub(r'[0-9]+', '', incident.text.partition(':')[2].replace(' ', ''))[:24]}"
    )


def _settle_doubts(log: Log) -> None:
    """An error with no frames of its own is judged by a copy that has them, or failing that by the rest of the log."""
    framed: dict[str, Incident] = {}
    for incident in log.incidents:
        if incident.frames and incident.kind:
            framed.setdefault(incident.sighting.message[:36], incident)
    for incident in log.incidents:
        if incident.symptom is None and not incident.frames:
            if twin := framed.get(incident.sighting.message[:36]):
                incident.symptom = twin.symptom
                continue
            doubts = ((symptom, sign) for symptom, sign in incident.doubtful if sign.elsewhere in log.seen)
            incident.symptom = next(
                (symptom for symptom, sign in doubts if not (sign.unless and incident.sighting.shows(sign.unless))),
                None,
            )


def _is_noise(incident: Incident) -> bool:
    is_launcher = incident.kind == "CalledProcessError" and incident.sighting.shows(
        "accelerate/commands|torchrun|launch"
    )
    is_wrapper = incident.kind in _WRAPPERS or is_launcher
    return incident.is_ignored or (
        incident.symptom is None
        and (is_wrapper or incident.kind is None or is_peer_error(incident.sighting.message[:400]))
    )


def _was_survived(log: Log, incident: Incident) -> bool:
    """Training went on for several steps after it."""
    later = [mark for mark in log.progress.get(incident.source, []) if mark.line > incident.line]
    return max(len({mark.step for mark in later} - {None}), sum(mark.epoch is not None for mark in later)) >= 3


def _real_failures(log: Log) -> list[Incident]:
    """One incident for each distinct failure, the root first."""
    handled = {id(incident.handled) for incident in log.incidents if not _is_noise(incident)}
    real = [
        incident
        for incident in log.incidents
        if not _is_noise(incident)
        and not (incident.kind is None and _code(incident) in _ROUTINE)
        and (incident.symptom or id(incident) not in handled)
        and (incident.symptom or not (incident.handled and incident.handled.symptom))
        and not _was_survived(log, incident)
    ]
    if any(incident.symptom or incident.frames for incident in real):  # a bare "SomeError:" is often only a warning
        real = [
            incident
            for incident in real
            if incident.symptom
            or incident.frames
            or not any(other.symptom and _code(other) not in _FOLLOWS_FAILURES for other in real[:50])
        ]
    distinct: dict[str, Incident] = {}
    for incident in real:
        first = distinct.setdefault(_same(incident), incident)
        if (bool(incident.kind), bool(incident.frames)) > (bool(first.kind), bool(first.frames)) and _code(
            incident
        ) not in _FOLLOWS_FAILURES:
            distinct[_same(incident)] = incident
    failures = list(distinct.values())
    if len(log.files) > 1:  # lines of different files have no order
        failures.sort(
            key=lambda incident: (_code(incident) in _FOLLOWS_FAILURES, _code(incident) == "collective-timeout")
        )
    if failures and _code(failures[0]) == "collective-timeout":  # what is raised after it is the wreckage
        return failures[:1] + [
            incident for incident in failures[1:] if incident.symptom and _code(incident) != "sigkill"
        ]
    return failures[:1] + [incident for incident in failures[1:] if _code(incident) not in _FOLLOWS_FAILURES]


def _ranks(log: Log, incident: Incident) -> list[int]:
    if _code(incident) == "sigkill":
        return sorted(rank for rank, code in log.exits.items() if rank is not None and code == -signal.SIGKILL)
    alike = [other for other in log.incidents if _same(other) == _same(incident)]
    return sorted({other.rank for other in alike if other.rank is not None})


def _sites(incident: Incident) -> list[Site]:
    if incident.kind is None and _code(incident) in (*_FOLLOWS_FAILURES, *_ROUTINE, "rank-disagreement"):
        return []
    own = [Frame(*frame) for frame in dict.fromkeys(reversed(incident.frames)) if not _LIBRARY.search(frame[0])]
    return [Site("the error", own[:12])] if own else []


def _finding(log: Log, incident: Incident) -> Finding:
    clues = find_clues(log, incident)
    finding = Finding(
        f"the job raised {incident.kind}",
        confidence="possible",
        ranks=_ranks(log, incident),
        step=clues.step,
        parameters=clues.parameters,
        sites=_sites(incident),
        error=incident.text[:200] if incident.kind else None,
        evidence=clues.sentences,
    )
    if incident.kind and incident.frames and _LIBRARY.search((frame := incident.frames[-1])[0]):
        finding.evidence.insert(
            0, f"The last frame shown is {frame[2] or 'a line'} ({os.path.basename(frame[0])}:{frame[1]})."
        )
    if incident.handled:
        finding.evidence.append(f"It was raised while handling {incident.handled.text[:200]}")
    symptom = incident.symptom
    if symptom is None:
        finding.evidence.append("This is none of the ZeRO failures that zerowatch knows.")
        if incident.doubtful and not incident.frames:
            finding.evidence[-1] = (
                f"It could be {incident.doubtful[0][0].code}, but only the frames above it can tell. Give the "
                "whole traceback."
            )
        finding.fix = "start from the error and its last frame"
        return finding
    tags = "".join(f"clue:{tag};" for tag in clues.tags)
    ranked = rank_leads(symptom, Sighting(incident.sighting.message, incident.sighting.context + tags), log.versions)
    hinted = [entry for entry in ranked if entry.is_hinted]
    finding.summary, finding.symptom = symptom.summary, symptom.code
    if hinted:
        finding.confidence = "likely"
        finding.cause = hinted[0].lead.cause if len({entry.lead.cause for entry in hinted}) == 1 else None
    finding.evidence.insert(0, symptom.meaning)
    finding.candidates = [entry.as_json() for entry in ranked]
    finding.fix, finding.wont_help = best_fix(ranked), list(symptom.wont_help)
    return finding


def _aftermath(log: Log, root: Finding) -> list[str]:
    cut_off = {
        i.rank
        for i in log.incidents
        if i.rank is not None and i.rank not in root.ranks and is_peer_error(i.sighting.message[:400])
    }
    lines = [f"The connection or timeout error on {rank_list(cut_off)} is a consequence."] if cut_off else []
    if log.launcher_blames is not None and root.ranks and log.launcher_blames not in root.ranks:
        lines.append(
            f'torchrun\'s "Root Cause" names rank {log.launcher_blames}, which is only the first that it saw exit.'
        )
    return lines


def _without_a_failure(log: Log) -> tuple[Outcome, list[Finding]]:
    """Only the traces of one are left, or only warnings."""
    if traces := [incident for incident in log.incidents if incident.is_ignored and incident.symptom]:
        return "crashed", [_finding(log, traces[0])]
    lost = [incident for incident in log.incidents if incident.kind and is_peer_error(incident.sighting.message[:400])]
    codes = {rank: code for rank, code in log.exits.items() if code}
    is_cancelled = any(incident.kind in ("KeyboardInterrupt", "SignalException") for incident in log.incidents)
    routine = {_code(incident): incident for incident in log.incidents if _code(incident) in _ROUTINE}
    warnings = [_finding(log, incident) for _, incident in sorted(routine.items())]
    for warning in warnings:
        warning.severity = "info" if warning.symptom == "trace-cache-invalidated" else "warning"
    if is_cancelled:
        stop = Finding(
            "the job was interrupted, or told to stop", cause="job-cancelled", severity="info", confidence="likely"
        )
        return "killed", [*warnings, stop]
    if not (lost or codes or any(incident.kind in _WRAPPERS for incident in log.incidents)):
        return "unknown", warnings
    rank, code = min(codes.items(), key=lambda item: item[1] == -signal.SIGTERM, default=(None, 0))
    names = {-member.value: member.name for member in signal.Signals}
    how = f"died of {names[code]}" if code in names else f"exited with code {code}" if code else "went away"
    finding = Finding(
        f"a process {how}, and its own error is not in this log",
        confidence="possible",
        ranks=[] if rank is None else [rank],
        error=lost[0].text[:200] if lost else None,
        evidence=["What is here is only the launcher's report, or other ranks losing their connection."],
        fix="give explain the whole log, or every rank's and host's: the real error is further up, or elsewhere",
    )
    return "killed" if code < 0 else "crashed", [finding]


def investigate_log(log: Log) -> Diagnosis:
    _settle_doubts(log)
    failures = _real_failures(log)
    notes = list(log.notes)
    if failures:
        findings = [_finding(log, incident) for incident in failures[:3]]
        findings[0].evidence += _aftermath(log, findings[0])
        outcome: Outcome = "killed" if findings[0].symptom == "sigkill" else "crashed"
    else:
        outcome, findings = _without_a_failure(log)
        survived = next((i for i in log.incidents if i.kind and not _is_noise(i)), None)
        if survived:
            notes.append(f"training went on after {survived.text[:200]}")
        elif log.has_traceback and outcome == "unknown":
            notes.append("a traceback begins in this log, but its last line, the error, is missing")
    return Diagnosis(outcome, findings, [*notes, RECORD_NEXT_RUN])


def add_log(recorded: Diagnosis, logged: Diagnosis) -> None:
    """A recording knows more, but only the console has what native code and the scheduler printed."""
    recorded.notes += [note for note in logged.notes if note != RECORD_NEXT_RUN]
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
    root.evidence += [
        line for line in seen.evidence if re.search("collective|Root Cause", line) and line not in root.evidence
    ]
    if root.error is None:
        root.symptom = root.symptom or seen.symptom
