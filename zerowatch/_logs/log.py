"""All that some log files say about a job: incidents, versions, progress, and how its launcher saw it end."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from zerowatch._errors import UnreadableInput
from zerowatch._logs.cleaning import Line, clean, split_voices
from zerowatch._logs.incidents import Incident, find_incidents
from zerowatch._logs.sieve import sift
from zerowatch._logs.source import NotText, Source, find_sources
from zerowatch._symptoms import SYMPTOMS, compiled, squeeze

_VERSION = re.compile(
    r"(?<![\w/.-])(?:py)?(torch|deepspeed|transformers|accelerate|trl|peft|vllm|kernels)`?(?: version| info)?"
    r"(?: \(GPU\?\))?[ \t.:=]{1,60}(?:version=)?v?(\d{1,3}\.\d{1,3}\.\d{1,3})",
    re.IGNORECASE,
)
_BAR = re.compile(r"(?P<label>: +)?(?<!\d)\d{1,3}%\|[^|\n]{0,300}\| *(?P<step>\d{1,9})/(?P<total>\d{1,9}) ")
_EPOCH = re.compile(r"'epoch': *'?(\d{1,6}(?:\.\d{1,20})?)")
_WORK = re.compile(
    r"Rank(\d{1,6})\](?:Watchdogcaughtcollectiveoperationtimeout:)WorkNCCL\(SeqNum=(\d{1,15}),OpType=(\w{1,40}?)(?:,NumelIn=(\d{1,15}),NumelOut=(\d{1,15}))?,Timeout"
)
_PROGRESS = re.compile(
    r"\[PG(?:ID)?(\d+)[^\[\]]{0,80}?Rank(\d{1,6})\][^\[\]]{0,300}?[Ll]astenqueued(?:NCCL)?work:(\d{1,15}),lastcompleted(?:NCCL)?work:(-?\d{1,15})"
)
_EXIT = re.compile(r"rank:(\d{1,6})\(local_rank:\d+\)exitcode:(-?\d{1,3})\(")
_FIRST_EXIT = re.compile(r"failed\(exitcode:(-?\d{1,3})\)local_rank:(\d{1,6})\(|exitswithreturncode=(-(?:11|15|\d)|\d)")
_ROOT_CAUSE = re.compile(r"RootCause\(firstobservedfailure\).{0,200}?rank:(\d{1,6})\(")
_ELSEWHERE = {sign.elsewhere for symptom in SYMPTOMS.values() for sign in symptom.signs if sign.elsewhere}
_MOST_INCIDENTS = 5000


@dataclass(frozen=True)
class Progress:
    line: int
    step: int | None = None
    total: int = 0
    epoch: float | None = None


@dataclass
class Log:
    files: list[str] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    progress: dict[str, list[Progress]] = field(default_factory=dict)  # by file
    timed_out: dict[int, tuple[int, str, int | None, int | None]] = field(
        default_factory=dict
    )  # sequence, operation, sizes
    enqueued: dict[int, dict[int, int]] = field(default_factory=dict)  # process group -> rank -> its last collective
    exits: dict[int | None, int] = field(default_factory=dict)  # rank, if the launcher names it -> exit code
    launcher_blames: int | None = None
    seen: set[str] = field(default_factory=set)  # those of the signs' `elsewhere` patterns that occur
    has_traceback: bool = False
    notes: list[str] = field(default_factory=list)

    def read(self, source: Source) -> None:
        stretches, passed_over = sift(source.blocks())
        self.files.append(source.name)
        self.notes += source.problems
        if passed_over:
            self.notes.append(
                f"{source.name} repeats an error very often; not every repeat was read, so ranks may be missing"
            )
        next_line = 0
        while stretches:
            lines = clean(stretches.pop(0), next_line)
            next_line = lines[-1].number + 1 if lines else next_line
            self._read_lines(lines, source)

    def _read_lines(self, lines: list[Line], source: Source) -> None:
        progress = self.progress.setdefault(source.name, [])
        for line in lines:
            if "%|" in line.text:
                bars = (
                    bar
                    for bar in _BAR.finditer(line.text)
                    if not bar["label"] or line.text[: bar.start()].endswith("]")
                )
                progress += [Progress(line.number, int(bar["step"]), int(bar["total"])) for bar in bars]
            if "'epoch'" in line.text:
                progress += [Progress(line.number, epoch=float(epoch)) for epoch in _EPOCH.findall(line.text)]
        found = []
        for voice in split_voices(lines, source.rank):
            found += find_incidents(voice)
            text = "".join(piece.text for piece in voice.pieces)
            for name, version in _VERSION.findall(text):
                self.versions.setdefault(name.lower(), version)
            self._read_reports(squeeze(text))
        for incident in found:
            incident.source = source.name
        self.incidents += sorted(found, key=lambda incident: incident.line)
        if len(self.incidents) > _MOST_INCIDENTS:
            del self.incidents[_MOST_INCIDENTS // 2 : -_MOST_INCIDENTS // 2]

    def _read_reports(self, text: str) -> None:
        """NCCL's watchdog and the launchers."""
        self.seen |= {pattern for pattern in _ELSEWHERE - self.seen if compiled(pattern).search(text)}
        self.has_traceback |= "Traceback(mostrecent" in text
        for rank, sequence, operation, given, expected in _WORK.findall(text):
            self.timed_out.setdefault(
                int(rank), (int(sequence), operation, int(given) if given else None, int(expected) if given else None)
            )
        for group, rank, enqueued, _ in _PROGRESS.findall(text):
            self.enqueued.setdefault(int(group), {})[int(rank)] = int(enqueued)
        exits: dict[int | None, int] = {int(rank): int(code) for rank, code in _EXIT.findall(text)}
        if exits:  # these have global ranks, where the launcher's first line has only a local one
            self.exits = {**{rank: code for rank, code in self.exits.items() if code not in exits.values()}, **exits}
        for code, rank, plain_code in _FIRST_EXIT.findall(text):
            if int(code or plain_code) not in self.exits.values():
                self.exits[int(rank) if rank else None] = int(code or plain_code)
        if blamed := _ROOT_CAUSE.search(text):
            self.launcher_blames = int(blamed[1])


def read_logs(paths: Sequence[str]) -> Log:
    log = Log()
    skipped: list[str] = []
    for source in (source for path in paths for source in find_sources(path)):
        try:
            log.read(source)
        except (NotText, OSError) as error:
            reason = str(error) if isinstance(error, NotText) else f"cannot read {source.name}: {error.strerror}"
            skipped += [reason] * source.was_named
    if not log.files:
        nothing = f"no recording and no log in {', '.join(paths)}. To make a recording, run the job with ZEROWATCH=1."
        raise UnreadableInput("; ".join(skipped) or nothing)
    log.notes += skipped
    return log
