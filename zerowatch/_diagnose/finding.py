"""What zerowatch has to say about a run."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Literal, get_args

from zerowatch._recording.format import Facts
from zerowatch._recording.frames import package_of

SCHEMA = 1
Severity = Literal["error", "warning", "info"]
Confidence = Literal["established", "likely", "possible"]
Outcome = Literal["completed", "running", "stalled", "crashed", "killed", "unknown"]


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Site:
    what: str
    frames: list[Frame]  # the user's own, innermost first; or, if there are none, the framework's
    framework: str | None = None  # the package whose frames they are
    settings: list[str] = field(default_factory=list)  # of the framework, which lead to them

    @classmethod
    def of(cls, what: str, recorded: Facts) -> Site:
        frames = [Frame(frame["file"], frame["line"], frame["function"]) for frame in recorded["frames"]]
        calls = recorded["through"]
        # The trainer's own method tells more than the entry point (`train`) or DeepSpeed's insides do.
        methods = [call for call in calls if call.startswith(("trl ", "transformers ")) and "Trainer." in call]
        call = next(iter(methods), calls[-1] if calls else None)
        framework = package_of(recorded["frames"][0]) if frames else None
        settings: list[str] = next((frame["settings"] for frame in recorded["frames"] if "settings" in frame), [])
        return cls(f"{what}, through {call}" if call else what, frames, framework, settings)


@dataclass
class Finding:
    summary: str
    symptom: str | None = None
    cause: str | None = None
    severity: Severity = "error"
    confidence: Confidence = "established"
    ranks: list[int] = field(default_factory=list)
    step: int | None = None
    modules: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    fix: str = ""
    wont_help: list[str] = field(default_factory=list)
    candidates: list[dict[str, str | None]] = field(default_factory=list)  # known causes, where none is proved
    model: str | None = None
    phase: str | None = None
    error: str | None = None  # the beginning of what was raised
    hosts: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    provisional: bool = False  # the job may yet go on

    @property
    def code(self) -> str | None:
        """What its headline is about. A cause that is only one of the candidates does not get the headline."""
        return self.symptom if self.candidates and self.confidence != "established" else self.cause or self.symptom


def by_severity(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


@dataclass
class Diagnosis:
    outcome: Outcome
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)  # about the input, and not about the job
    run: Facts | None = None

    @property
    def has_error(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def is_clear(self) -> bool:
        """Nothing is known to have gone wrong."""
        is_mild = all(finding.severity == "info" for finding in self.findings)
        return is_mild and self.outcome in ("completed", "running", "unknown")

    def as_json(self) -> Facts:
        return {"schema": SCHEMA, **asdict(self)}
