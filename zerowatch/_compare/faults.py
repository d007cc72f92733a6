"""When two runs have the same fault: its type and its place are the same, whatever the message or the exit code."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from zerowatch._compare.earlier import got_further
from zerowatch._diagnose.diagnose import diagnose_case
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._known.differences import REFERENCES, difference_in
from zerowatch._read.run import Run

_OF_A_TRAINER = re.compile(r"\w*(Trainer|Callback)\.[a-z_]\w*(?<!__)")
_OCCASIONAL = ("evaluate", "generate", "save", "load")


@dataclass(frozen=True)
class Fault:
    kind: str  # an exception's type, or a finding's code
    file: str = ""  # the user's innermost frame
    function: str = ""
    origin: str = ""  # the library's function that raised it, or what differs from a reference run
    line: int = field(default=0, compare=False)  # an edit moves it
    packages: tuple[str, ...] = field(default=(), compare=False)  # of its traceback, innermost first
    phases: tuple[str, ...] = field(default=(), compare=False)
    methods: tuple[str, ...] = field(default=(), compare=False)  # of trainers and callbacks, as "module:Class.method"

    def resembles(self, other: Fault) -> bool:
        """Another release may raise it in another function, or as another type."""
        is_alike = self.kind == other.kind or bool(self.origin and self.origin == other.origin)
        return is_alike and (self.file, self.line) == (other.file, other.line)

    @property
    def name(self) -> str:
        origin = f" in {self.origin}" if self.origin else ""
        return f"{self.kind}{origin}" + (f", from {self.file}:{self.line}" if self.file else "")


def of_failure(failure: Failure) -> Fault:
    caller = failure.caller
    origin = f"{caller.package} {caller.name or caller.function}" if caller and caller.package else ""
    packages = tuple(dict.fromkeys(frame.package for frame in reversed(failure.frames) if frame.package))
    own = next((frame for frame in reversed(failure.frames) if not frame.library), None)
    file, function, line = (os.path.basename(own.file), own.function, own.line) if own else ("", "", 0)
    methods = tuple(f"{frame.library}:{frame.name}" for frame in failure.frames if _OF_A_TRAINER.fullmatch(frame.name))
    return Fault(failure.note.type, file, function, origin, line, packages, tuple(failure.moment.phase_names), methods)


def _of_finding(case: Case, finding: Finding) -> Fault:
    for failure in case.own_failures:
        if failure.headline == finding.error:
            return of_failure(failure)
    kind = finding.code or finding.law or "a fault"
    if kind == "differs-from-reference" and (found := difference_in(case.run.fingerprints)) and found.moment:
        return Fault(kind, origin=f"the {found.moment.quantity}, comparing {REFERENCES[found.reference]}")
    phases = tuple((finding.phase or "").split(" > "))
    own = next((site.frames[0] for site in finding.sites if site.frames and not site.framework), None)
    if own is None:
        return Fault(kind, phases=phases)
    return Fault(kind, os.path.basename(own.file), own.function, line=own.line, phases=phases)


def faults_of(case: Case, findings: list[Finding]) -> dict[Fault, Finding]:
    """In the findings' order, without what is only for information."""
    faults: dict[Fault, Finding] = {}
    for finding in findings:
        if finding.severity != "info" and not finding.provisional:
            faults.setdefault(_of_finding(case, finding), finding)
    return faults


def _is_past(later: Case, earlier: Case, fault: Fault, finding: Finding) -> bool:
    """Whether it went through the step of that fault, and through the kind of work in which that came."""
    if fault.kind == "differs-from-reference":
        return later.run.fingerprints.keys() >= earlier.run.fingerprints.keys() - {"again"}
    has_worked = all(phase in later.run.first.names.phase_names() for phase in fault.phases if phase in _OCCASIONAL)
    return has_worked and later.is_whole and got_further(later.run.first, finding.step or 0)


def fates(later: Run, earlier: Run) -> list[str]:
    """What has become of each fault of the earlier run."""
    cases = Case(later), Case(earlier)
    before = faults_of(cases[1], diagnose_case(cases[1]).findings)
    now = faults_of(cases[0], diagnose_case(cases[0]).findings) if before else {}
    lines = []
    for fault, finding in before.items():
        fate = "is gone" if _is_past(*cases, fault, finding) else "was not met, but this run may not have come to it"
        lines.append(f"the other run's finding ({fault.name}) {'is here too' if fault in now else fate}")
    return lines
