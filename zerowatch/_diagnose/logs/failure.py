"""The finding for one incident of a log."""

from __future__ import annotations

import os
import re

from zerowatch._diagnose.describe.libraries import library_name, try_another_release
from zerowatch._diagnose.findings.finding import Finding, Frame, Site
from zerowatch._diagnose.findings.shortening import shorten
from zerowatch._diagnose.logs import kinds
from zerowatch._diagnose.logs.clues import find_clues
from zerowatch._diagnose.logs.known import describe_known
from zerowatch._diagnose.model.endings.call_stack import CallStack, printed_frame
from zerowatch._known.advice import Advice, joined
from zerowatch._known.symptom import ErrorText
from zerowatch._logs import triage
from zerowatch._logs.incidents import Incident
from zerowatch._logs.log import Log

_SIGNALS_OF: dict[str | None, tuple[int, ...]] = {  # by their numbers on Linux
    "sigkill": (9,),
    "shared-memory": (7,),
    "fatal-signal": (4, 6, 8, 11),
}
_SIZE_OF_ZERO = re.compile(r"(size|shape|dim\w*|numel)\W{1,3}0(?![\d.,]\d| ,|, \d)|Size\(\[0\]\)", re.IGNORECASE)
_LACKS_AN_ATTRIBUTE = re.compile(r"'(?!NoneType)([A-Z]\w+)' object has no attribute")
_PRINTED_NATIVELY = ("rank-disagreement", "wrong-gpu", "argument-rejected")
_QUOTED = (*triage.KILLS, "network-error", "wrong-gpu", "argument-rejected", "weights-missing")


def _stack(incident: Incident) -> CallStack:
    return CallStack([printed_frame(*frame) for frame in reversed(incident.frames)])


def _showing(log: Log, incident: Incident) -> list[int]:
    """The ranks that show the same failure, in the order in which they printed it."""
    same = triage.identity(incident)
    ranks = (other.rank for other in log.incidents if other.rank is not None and triage.identity(other) == same)
    return list(dict.fromkeys(ranks))


def _ranks(log: Log, incident: Incident) -> list[int]:
    if incident.kind or incident.code not in _SIGNALS_OF:
        return sorted(_showing(log, incident))
    signals = _SIGNALS_OF[incident.code]
    ranks = [rank for rank, code in log.reports.exits.items() if rank is not None and -code in signals]
    return sorted(ranks or [dump.rank for dump in log.dumps.values() if dump.crashed and dump.rank is not None])


def _stack_of_failure(log: Log, incident: Incident) -> CallStack:
    if incident.kind or incident.code not in (*triage.AFTEREFFECTS, *triage.ROUTINE, *_PRINTED_NATIVELY):
        return _stack(incident)
    # Native code printed it, so any frames above it belong to something else.
    crashed = next((dump.crashed for dump in log.dumps.values() if dump.crashed), [])
    return CallStack([printed_frame(*frame) for frame in crashed] if incident.code in _SIGNALS_OF else [])


def _sites(stack: CallStack, is_cut: bool) -> list[Site]:
    own = dict.fromkeys(Frame(frame.file, frame.line, frame.function) for frame in stack.frames if not frame.library)
    label = "the last call shown" if is_cut else "the failing call"
    return [Site(label, list(own)[:12])] if own else []


def _describe_unknown(finding: Finding, incident: Incident, log: Log) -> None:
    stack = _stack(incident)
    finding.kind = kinds.kind_of(incident.error_text.message[:500], stack, incident.is_cut)
    if incident.doubtful and not incident.frames and finding.kind is None:
        code = incident.doubtful[0][0].code
        finding.evidence.append(f"This could be {code}, but other faults print the same text.")
        finding.fix = "give explain the traceback above this line too: its frames tell them apart"
        return
    if description := kinds.describe(finding.kind, stack, incident.is_cut):
        finding.summary += f": {description}"
    if len(ranks := _showing(log, incident)) > 1 and len(log.files) == 1:
        finding.evidence.append(f"Rank {ranks[0]} printed it first.")
    if incident.is_cut:
        finding.evidence.insert(0, "The traceback seems cut before the error, so it does not show where that arose.")
    if _SIZE_OF_ZERO.search(incident.text):
        finding.evidence.append(
            "It mentions a size of 0. Under ZeRO-3 that is what a partitioned weight reports: its own is in ds_shape."
        )
    finding.evidence.append("This is none of the failures that zerowatch knows.")
    finding.fix = Advice(kinds.fix(finding.kind, stack)) or _next_step(incident, stack, log)


def _next_step(incident: Incident, stack: CallStack, log: Log) -> Advice:
    frames = (frame for frame in stack.frames if frame.package not in ("torch", "python"))
    caller = None if incident.is_cut else next(frames, None)
    if caller and caller.package:
        check = Advice(f"check what your code gave {library_name(caller.package)}")
        return joined("; if that is sound, ", [check, try_another_release(caller.package, log.reports.versions)])
    if lacking := _LACKS_AN_ATTRIBUTE.search(incident.text):
        return Advice(
            f"if {lacking[1]} is a library's class, its caller was written for another version of that library: "
            "upgrade both, or use the releases that the caller asks for"
        )
    if caller:
        return Advice("start from that line")
    return Advice("give explain the whole traceback; if it ends inside a library, try another release of that library")


def finding_for(log: Log, incident: Incident) -> Finding:
    clues = find_clues(log, incident)
    stack = _stack_of_failure(log, incident)
    finding = Finding(
        f"the job raised {incident.kind}",
        confidence="possible",
        ranks=_ranks(log, incident),
        step=incident.moment.step,
        phase=stack.phase,
        parameters=clues.parameters,
        sites=_sites(stack, incident.is_cut),
        error=shorten(incident.text) if incident.kind else None,
        evidence=clues.sentences,
    )
    if stack.frames and (last := stack.frames[0]).library:
        place = f"{last.function or 'a library line'} ({os.path.basename(last.file)}:{last.line})"
        finding.evidence.insert(0, f"The last frame shown is {place}.")
    if not incident.kind and incident.code in _QUOTED:
        finding.evidence.insert(0, f"The log says: {shorten(incident.lead_in + incident.text)}")
    if incident.handled:
        finding.evidence.append(f"It was raised while handling {shorten(incident.handled.text)}")
    if incident.symptom is None:
        _describe_unknown(finding, incident, log)
    else:
        context = incident.error_text.context + "".join(f"clue:{tag};" for tag in clues.tags)
        if incident.code in triage.KILLS:  # the kernel, the scheduler and the launcher each tell a part
            context += "".join(
                [other.error_text.message for other in log.incidents if other.code == incident.code][:20]
            )
        describe_known(finding, incident.symptom, ErrorText(incident.error_text.message, context), log, incident.is_cut)
        if incident.code in triage.KILLS and "DataLoader worker" in incident.text:
            finding.evidence[0] = "The process that ended is one of that rank's DataLoader workers."
    return finding
