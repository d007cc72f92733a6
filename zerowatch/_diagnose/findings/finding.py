"""What zerowatch has to say about a run."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from zerowatch._format.parts import CallSite, DataKind
from zerowatch._known.advice import Change, changes_of
from zerowatch._known.symptom import SymptomCode

SCHEMA = 1
Severity = Literal["error", "warning", "info"]
Confidence = Literal["established", "likely", "possible"]
Kind = Literal["memory", "data", "network", "environment", "user-code"]
Outcome = Literal["completed", "running", "stalled", "crashed", "killed", "unknown"]


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    text: str | None = field(default=None, compare=False)  # the line itself, if its file is as it was


class FrameJson(TypedDict):
    file: str
    line: int
    function: str


class SiteJson(TypedDict):
    what: str
    frames: list[FrameJson]
    framework: str | None
    settings: list[str]


class Detail(str):
    """Evidence that is true, and that the reader does not need for the fix. The console shows it with -v."""


def _most_telling(calls: list[str]) -> str | None:
    """The trainer's own method tells more than the entry point (`train`) or DeepSpeed's insides do."""
    for call in calls:
        if call.startswith(("trl ", "transformers ")) and "Trainer." in call:
            return call
    return calls[-1] if calls else None


@dataclass(frozen=True)
class Site:
    label: str  # what happened there
    frames: list[Frame]  # the user's own, innermost first; or, if there are none, the framework's
    framework: str | None = None  # the package whose frames they are
    settings: list[str] = field(default_factory=list)  # of the framework, which lead to them
    through: str | None = None  # a library call beneath them

    @classmethod
    def of(cls, label: str, recorded: CallSite) -> Site:
        frames = [Frame(frame.file, frame.line, frame.function) for frame in recorded.frames]
        framework = recorded.frames[0].package if frames else None
        settings: list[str] = next((frame.settings for frame in recorded.frames if frame.settings), [])
        return cls(label, frames, framework, settings, _most_telling(recorded.through))

    @property
    def what(self) -> str:
        return f"{self.label}, through {self.through}" if self.through else self.label

    def as_json(self) -> SiteJson:
        frames = [FrameJson(file=frame.file, line=frame.line, function=frame.function) for frame in self.frames]
        return {"what": self.what, "frames": frames, "framework": self.framework, "settings": self.settings}


class Candidate(TypedDict):
    """A known cause that nothing proves."""

    cause: str | None
    confidence: Confidence
    summary: str
    fix: str


class BatchRows(TypedDict):
    """A batch that a finding is about."""

    rank: int
    step: int
    micro_batch: int
    data: DataKind
    position: int
    rows: list[int]
    exact: bool


class Start(NamedTuple):
    """The event at which a story begins."""

    position: int
    label: str  # empty if it was so from the beginning


@dataclass
class Finding:
    summary: str
    symptom: SymptomCode | None = None
    cause: str | None = None
    severity: Severity = "error"
    confidence: Confidence = "established"
    ranks: list[int] = field(default_factory=list)
    step: int | None = None
    logged_step: int | None = None  # by a Trainer's count, which names a step once it is over
    modules: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    fix: str = ""
    wont_help: list[str] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    model: str | None = None
    phase: str | None = None
    error: str | None = None  # the beginning of what was raised
    hosts: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    provisional: bool = False  # the job may yet go on
    kind: Kind | None = None  # of an unknown error in a log
    law: str | None = None  # the code of the one that broke
    laws: dict[str, str] = field(default_factory=dict)  # of an exception: each law's code -> broken, held or unknown
    changes: list[Change] = field(default_factory=list)  # once they have been tried; until then, see its fix
    batches: list[BatchRows] = field(default_factory=list)
    start: Start | None = None  # on the first of its ranks; None if it begins where it shows

    @property
    def code(self) -> str | None:
        """What its headline is about. A cause that is only one of the candidates does not get the headline."""
        return self.symptom if self.candidates and self.confidence != "established" else self.cause or self.symptom

    @property
    def level(self) -> str:
        return "note" if self.provisional else self.severity

    def as_json(self) -> dict[str, Any]:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        del values["start"]
        values["sites"] = [site.as_json() for site in self.sites]
        values["changes"] = [asdict(change) for change in self.changes or self.advised_changes()]
        return values

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Finding:
        sites = [
            Site(site["what"], [Frame(**frame) for frame in site["frames"]], site["framework"], site["settings"])
            for site in data["sites"]
        ]
        known = {entry.name: data[entry.name] for entry in fields(cls) if entry.name in data}
        return replace(cls(**known), sites=sites, changes=[Change(**change) for change in data["changes"]])

    def advised_changes(self) -> list[Change]:
        """What its fix asks for. A change of code needs a line of the user's."""
        own = next((site.frames[0] for site in self.sites if site.frames and not site.framework), None)
        changes = []
        for change in changes_of(self.fix) if self.fix else ():
            if change.name:
                changes.append(change)
            elif own:
                changes.append(replace(change, name=f"{own.file}:{own.line}"))
        return changes


def by_severity(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


@dataclass
class RunSummary:
    name: str
    world: int
    missing_ranks: list[int]
    started: float
    steps: int | None  # None if neither an engine nor a trainer counted them
    directory: str | None
    versions: dict[str, str | None]


@dataclass
class Diagnosis:
    outcome: Outcome
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)  # about the input, and not about the job
    run: RunSummary | None = None  # None for a log or a configuration
    # Of a run in which no fault was found:
    examined: list[str] = field(default_factory=list)
    not_examined: list[str] = field(default_factory=list)

    @property
    def directory(self) -> str | None:
        return self.run.directory if self.run else None

    @property
    def has_error(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    def has_at_least(self, severity: Severity) -> bool:
        order = get_args(Severity)
        return any(order.index(finding.severity) <= order.index(severity) for finding in self.findings)

    @property
    def is_clear(self) -> bool:
        """Nothing is known to have gone wrong."""
        is_mild = all(finding.severity == "info" for finding in self.findings)
        return is_mild and self.outcome in ("completed", "running", "unknown")

    def as_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "outcome": self.outcome,
            "findings": [finding.as_json() for finding in self.findings],
            "notes": self.notes,
            "run": asdict(self.run) if self.run else None,
            "examined": self.examined,
            "not_examined": self.not_examined,
        }
