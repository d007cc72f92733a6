"""Everything that was found in a job's logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from zerowatch._errors import UnreadableInput
from zerowatch._known.symptom import compiled
from zerowatch._known.symptoms import SYMPTOMS
from zerowatch._logs.cleaning import Line, clean
from zerowatch._logs.incidents import Incident, find_incidents, first_and_last
from zerowatch._logs.prefilter import prefilter
from zerowatch._logs.progress import Progress
from zerowatch._logs.reports import Reports
from zerowatch._logs.source import NotText, Source, find_sources
from zerowatch._logs.transcript import Transcript
from zerowatch._logs.writers import split_by_writer

_ELSEWHERE = {
    signature.elsewhere for symptom in SYMPTOMS.values() for signature in symptom.signatures if signature.elsewhere
}
_MOST_INCIDENTS = 4000


@dataclass
class Log:
    files: list[str] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)  # in order, file by file
    reports: Reports = field(default_factory=Reports)
    seen: set[str] = field(default_factory=set)  # those of the signatures' `elsewhere` patterns that occur
    has_traceback: bool = False
    notes: list[str] = field(default_factory=list)

    def read(self, source: Source) -> None:
        stretches, passed_over = prefilter(source.blocks())
        self.files.append(source.name)
        self.notes += source.problems
        if passed_over:
            self.notes.append(f"{source.name} repeats an error too often to read every repeat, so ranks may be missing")
        while stretches:  # each is let go once it is read
            self.incidents += self._read_stretch(clean(stretches.pop(0)), source.rank)
            if len(self.incidents) > _MOST_INCIDENTS:
                self.incidents = _thinned(self.incidents)

    def _read_stretch(self, lines: list[Line], file_rank: int | None) -> list[Incident]:
        found = []
        for writer in split_by_writer(lines, file_rank):
            text = Transcript(writer)
            found += find_incidents(text)
            self.reports.read_squeezed(text.squeezed)
            self.reports.read_printed(text.raw)
            self.seen |= {pattern for pattern in _ELSEWHERE - self.seen if compiled(pattern).search(text.squeezed)}
            self.has_traceback |= bool(text.tracebacks)
        progress = Progress(lines)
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
    skipped: list[str] = []
    for source in (source for path in paths for source in find_sources(path)):
        try:
            log.read(source)
        except NotText as error:
            if source.was_named:
                skipped.append(str(error))
        except OSError as error:
            skipped.append(f"cannot read {source.name}: {error.strerror}")
    if not log.files:
        nothing = f"no recording and no log in {', '.join(paths)}. To make a recording, run the job with ZEROWATCH=1."
        raise UnreadableInput("; ".join(skipped) or nothing)
    log.notes += skipped
    return log
