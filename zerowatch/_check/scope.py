"""Which checks could have failed on this input, and which could not, so that "no problem found" promises no more."""

from __future__ import annotations

from dataclasses import dataclass, field

from zerowatch._diagnose.findings.finding import Diagnosis, Finding, by_severity
from zerowatch._diagnose.findings.wording import some

_MOST_NAMED = 6  # for one reason


@dataclass
class Scope:
    examined: list[str] = field(default_factory=list)
    missed: dict[str, str] = field(default_factory=dict)  # subject -> why

    def add(self, subject: str) -> None:
        if subject not in self.examined:
            self.examined.append(subject)

    def skip(self, subject: str, reason: str) -> None:
        self.missed[subject] = reason

    def include(self, other: Scope, folder: str) -> None:
        self.examined += [f"{subject} in {folder}" for subject in other.examined]
        self.missed |= {f"in {folder}, {subject}": reason for subject, reason in other.missed.items()}

    def diagnosis(self, findings: list[Finding], notes: list[str]) -> Diagnosis:
        by_reason: dict[str, list[str]] = {}
        for subject, reason in self.missed.items():
            by_reason.setdefault(reason, []).append(subject)
        missed = [f"{some(subjects, _MOST_NAMED)} ({reason})" for reason, subjects in by_reason.items()]
        return Diagnosis("unknown", by_severity(findings), notes, examined=self.examined, not_examined=missed)
