"""Tells the real failures among a log's incidents from the noise that follows them."""

from __future__ import annotations

import re

from zerowatch._known.peer_errors import is_peer_error
from zerowatch._logs.incidents import Incident
from zerowatch._logs.log import Log

INTERRUPTIONS = ("KeyboardInterrupt", "SignalException")
WRAPPERS = (
    *INTERRUPTIONS,
    "ChildFailedError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "RayTaskError",
    "ActorDiedError",
    "RayActorError",
    "RendezvousConnectionError",
    "RendezvousClosedError",
)
ROUTINE = ("trace-cache-invalidated", "loss-scale-overflow", "weights-missing")  # jobs print these and go on
KILLS = ("sigkill", "scheduler-stop", "fatal-signal", "shared-memory")
ON_PEERS = ("collective-timeout", "network-error", "watchdog-stuck", "absurd-allocation")  # a rank's end causes these
AFTEREFFECTS = (*KILLS, *ON_PEERS)  # any other failure can end in these
_STEPS_TO_SURVIVE = 3
_TWIN_LENGTH = 36
_NEXT_LOG_LINE = re.compile(r" \[?[EWI]\d{4} \d\d:\d\d:")  # torch's own, in a paste that lost its line breaks


def identity(incident: Incident) -> str:
    """The same for one failure on every rank."""
    text = _NEXT_LOG_LINE.split(incident.text, maxsplit=1)[0]
    return incident.code or re.sub(r"[\d ]", "", text)[: len(incident.kind or "") + 40]


def is_about_a_peer(incident: Incident) -> bool:
    return is_peer_error(incident.error_text.message[:400])


def is_wrapper(incident: Incident) -> bool:
    if incident.kind == "CalledProcessError":
        return incident.error_text.shows("accelerate/commands|torchrun|launch")
    return incident.kind in WRAPPERS


def is_noise(incident: Incident) -> bool:
    if incident.is_ignored or incident.symptom:
        return incident.is_ignored
    return incident.kind is None or is_wrapper(incident) or is_about_a_peer(incident)


def settle_doubts(log: Log) -> None:
    """An error that lost its frames is judged by a copy that has them, or failing that by the rest of the log."""
    twins: dict[str, Incident] = {}
    for incident in log.incidents:
        key = incident.error_text.message[:_TWIN_LENGTH]
        if incident.kind and incident.frames and not (key in twins and twins[key].symptom):
            twins[key] = incident
    for incident in log.incidents:
        if incident.symptom:
            continue
        twin = twins.get(incident.error_text.message[:_TWIN_LENGTH])
        for symptom, signature in incident.doubtful:
            if signature.is_ruled_out(incident.error_text):
                continue
            if twin.symptom is symptom if twin else signature.elsewhere in log.seen and not incident.frames:
                incident.symptom = symptom
                break


def is_routine(incident: Incident) -> bool:
    return incident.kind is None and incident.code in ROUTINE


def _was_survived(log: Log, incident: Incident) -> bool:
    if incident.moment.steps_after >= _STEPS_TO_SURVIVE:
        return True
    reports = log.reports
    is_beside_the_job = any(frame[2] in ("_bootstrap_inner", "_run_finalizers") for frame in incident.frames[:3])
    has_ended_well = (reports.has_trained or reports.has_succeeded) and not any(reports.exits.values())
    if is_beside_the_job and has_ended_well and not incident.symptom:
        return True
    # Metrics go to standard output, which a pipe holds back until after a fatal traceback.
    may_be_fatal = incident.symptom or any(log.reports.exits.values())
    return incident.moment.metrics_after >= _STEPS_TO_SURVIVE and not may_be_fatal


def survived_errors(log: Log) -> list[Incident]:
    errors = (incident for incident in log.incidents if not is_noise(incident) and not is_routine(incident))
    return [incident for incident in errors if _was_survived(log, incident)]


def _candidates(log: Log) -> list[Incident]:
    errors = [
        incident
        for incident in log.incidents
        if not is_noise(incident) and not is_routine(incident) and not _was_survived(log, incident)
    ]
    of_workers = {incident.kind for incident in errors if any(frame[2] == "_worker_loop" for frame in incident.frames)}
    handled = {id(incident.handled) for incident in errors}
    has_known_root = any(incident.symptom and incident.code not in AFTEREFFECTS for incident in errors)

    def stands_alone(incident: Incident) -> bool:
        is_in_a_chain = id(incident) in handled or (incident.handled and incident.handled.symptom)
        is_stray = has_known_root and not incident.frames  # a bare "SomeError:" is often only a warning
        is_relayed = incident.kind in of_workers and "Caught" in incident.text  # DataLoader quotes the original
        return not is_in_a_chain and not is_stray and not is_relayed

    return [incident for incident in errors if incident.symptom or stands_alone(incident)]


def _detail(incident: Incident) -> tuple[bool, bool]:
    return bool(incident.kind), bool(incident.frames)


def real_failures(log: Log) -> list[Incident]:
    """One incident for each distinct failure, the root first."""
    distinct: dict[str, Incident] = {}
    for incident in _candidates(log):
        first = distinct.setdefault(identity(incident), incident)
        if _detail(incident) > _detail(first) and incident.code not in AFTEREFFECTS:
            distinct[identity(incident)] = incident
    failures = list(distinct.values())
    if len(log.files) > 1:  # lines of different files have no order
        failures.sort(key=lambda incident: (incident.code in AFTEREFFECTS, incident.code in ON_PEERS))
    is_first_bare = len(failures) > 1 and not failures[0].symptom and failures[0].text.strip() == failures[0].kind
    if is_first_bare and failures[1].code not in (None, *AFTEREFFECTS):  # another rank's error says more
        failures[:2] = failures[1], failures[0]
    if not failures:
        return []
    root, *later = failures
    if root.code == "network-error":  # a peer that was killed looks like one, and the launcher reports it later
        root = next((incident for incident in later if incident.code in KILLS), root)
    later = [incident for incident in later if incident.code not in AFTEREFFECTS]
    if root.code in (*ON_PEERS, "scheduler-stop"):  # an unknown error after it is only the wreckage
        later = [incident for incident in later if incident.symptom]
    return [root, *later]
