"""Everything that was found in a job's logs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from zerowatch._errors import UnreadableInput
from zerowatch._known.symptom import compiled
from zerowatch._known.symptoms import SYMPTOMS
from zerowatch._logs.cleaning import Line, clean
from zerowatch._logs.documents import console_text
from zerowatch._logs.dumps import Dump, find_dumps
from zerowatch._logs.incidents import Incident, find_incidents, first_and_last
from zerowatch._logs.metrics import Metric, Overflows, closing_overflows, find_metrics
from zerowatch._logs.prefilter import prefilter
from zerowatch._logs.progress import Progress
from zerowatch._logs.reports import Reports
from zerowatch._logs.source import NotText, Source
from zerowatch._logs.transcript import Transcript
from zerowatch._logs.unpacking import find_sources
from zerowatch._logs.writers import split_by_writer

_ELSEWHERE = {
    signature.elsewhere for symptom in SYMPTOMS.values() for signature in symptom.signatures if signature.elsewhere
}
_MOST_INCIDENTS = 4000
_OF_A_JOB = re.compile(
    rb"loss|step|epoch|iter|rank|train|torch|deepspeed|cuda|nccl|gpu|model|info|warn|debug|it/s|s/it|\d:\d\d|zerowatch"
    rb"|\.py\b|exit|\bpid\b",
    re.IGNORECASE,
)


@dataclass
class Log:
    files: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # in folders and archives, for their names
    incidents: list[Incident] = field(default_factory=list)  # in order, file by file
    reports: Reports = field(default_factory=Reports)
    metrics: list[Metric] = field(default_factory=list)  # of the file that has the most
    overflows: Overflows | None = None
    dumps: dict[str, Dump] = field(default_factory=dict)  # the latest of each process
    seen: set[str] = field(default_factory=set)  # those of the signatures' `elsewhere` patterns that occur
    has_traceback: bool = False
    is_of_a_job: bool = False  # something in it is what a job prints
    notes: list[str] = field(default_factory=list)

    def read(self, source: Source) -> None:
        stretches, passed_over = prefilter(console_text(source))
        self.files.append(source.name)
        if passed_over:
            self.notes.append(f"{source.name} repeats an error too often to read every repeat, so ranks may be missing")
        metrics: list[Metric] = []
        while stretches:  # each is let go once it is read
            self.is_of_a_job = self.is_of_a_job or bool(_OF_A_JOB.search(stretches[0]))
            lines = clean(stretches.pop(0))
            progress = Progress(lines)
            self.incidents += self._read_stretch(lines, progress, source)
            metrics += find_metrics(lines, progress)
            if not stretches:
                self.overflows = self.overflows or closing_overflows(lines)
            if len(self.incidents) > _MOST_INCIDENTS:
                self.incidents = _thinned(self.incidents)
        self.metrics = max(self.metrics, metrics, key=len)

    def _read_stretch(self, lines: list[Line], progress: Progress, source: Source) -> list[Incident]:
        found = []
        for number, writer in enumerate(split_by_writer(lines, source.rank)):
            text = Transcript(writer)
            found += find_incidents(text)
            self.reports.read_squeezed(text.squeezed)
            self.reports.read_printed(text.raw)
            self.seen |= {pattern for pattern in _ELSEWHERE - self.seen if compiled(pattern).search(text.squeezed)}
            self.has_traceback |= bool(text.tracebacks)
            for dump in find_dumps(text.raw, writer.rank, f"{source.name} {number}"):
                after = progress.at(text.piece_at(dump.position).line)
                if dump.crashed or max(after.steps_after, after.metrics_after) < 2:  # else the job went on
                    self.dumps[dump.key] = dump
        trace_messages = {incident.line for incident in found if incident.code == "trace-cache-invalidated"}
        for incident in found:
            incident.moment = progress.at(incident.line)
            incident.follows_trace_message = not trace_messages.isdisjoint(range(incident.line - 5, incident.line + 1))
        return sorted(found, key=lambda incident: incident.line)


def _thinned(incidents: list[Incident]) -> list[Incident]:
    """Drop the middle of a flood, but never the one error of its kind that stands in it."""
    firsts = {(incident.code, incident.kind, incident.rank): incident for incident in reversed(incidents)}
    most = _MOST_INCIDENTS // 2
    kept = {id(incident) for some in (incidents, list(firsts.values())) for incident in first_and_last(some, most)}
    return [incident for incident in incidents if id(incident) in kept]


def read_logs(paths: Sequence[str]) -> Log:
    log = Log()
    problems: list[str] = []
    for source in (source for path in paths for source in find_sources(path, problems, log.passed_over)):
        try:
            log.read(source)
        except NotText as error:
            if source.was_named:
                problems.append(str(error))
        except OSError as error:
            problems.append(f"cannot read {source.name}: {error.strerror}")
    problems = list(dict.fromkeys(problems))[:20]
    if not log.files:
        nothing = f"no recording and no log in {', '.join(paths)}. To make a recording, run the job with ZEROWATCH=1."
        raise UnreadableInput("; ".join(problems) or nothing)
    if not (log.is_of_a_job or log.incidents or log.has_traceback or log.dumps or log.reports.complaint):
        unknown = f"nothing in {', '.join(paths)} looks like a job's console output: give that, as plain text"
        raise UnreadableInput("; ".join([unknown, *problems]))
    log.notes += problems
    return log
