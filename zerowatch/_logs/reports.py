"""Reads what NCCL's watchdog, the launchers and the environment reports say about the job."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

# For squeezed text.
_TIMED_OUT = re.compile(
    r"Rank(\d{1,6})\]Watchdogcaughtcollectiveoperationtimeout:WorkNCCL\(SeqNum=(\d{1,15}),OpType=(\w{1,40}?)"
    r"(?:,NumelIn=(\d{1,15}),NumelOut=(\d{1,15}))?,Timeout"
)
_ENQUEUED = re.compile(
    r"\[PG(?:ID)?(\d{1,9})[^][]{0,80}?Rank(\d{1,6})\][^][]{0,300}?[Ll]astenqueued(?:NCCL)?work:(\d{1,15}),lastcompleted"
)
_LISTED_EXIT = re.compile(r"rank:(\d{1,6})\(local_rank:\d+\)exitcode:(-?\d{1,3})\(")
_TORCHRUN_EXIT = re.compile(r"failed\(exitcode:(-?\d{1,3})\)local_rank:(\d{1,6})\(")
_DEEPSPEED_EXIT = re.compile(r"exitswithreturncode=(-1[15]|-\d|\d{1,3}(?!\d)|\d)")  # the next line's digits follow
_ROOT_CAUSE = re.compile(r"RootCause\(firstobservedfailure\).{0,200}?rank:(\d{1,6})\(")
_SLURM_CANCELLED = re.compile(r"CANCELLEDAT\d{4}-")
_STAGE = re.compile(r"zero_optimization_stage\.+(\d)|ZeROstage(\d)optimizer")

# For text as printed. A version in a sentence ("will be removed in transformers 5.0.0") is not the installed one.
_LIBRARIES = "torch|deepspeed|transformers|accelerate|trl|peft|vllm|kernels"
_NUMBER = r"(\d{1,3}\.\d{1,3}\.\d{1,3})"
_VERSIONS = tuple(
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"\b(?:py)?({_LIBRARIES})`? (?:version(?: \(\w+\?\))? ?[:.]|info ?[:.])[ .]{{0,60}}(?:version=)?{_NUMBER}",
        rf"[/ ]({_LIBRARIES})-{_NUMBER}[\w.+-]{{0,40}}\.(?:egg|dist-info)/",
        rf"^[ *-]{{0,4}}(?:py)?({_LIBRARIES})(?: ?==? ?|: ?|[ \t]{{1,80}}){_NUMBER}\S{{0,40}}(?:  .*| *)$",
    )
)
_MAY_HAVE_VERSION = re.compile(r"\d\.\d{1,3}\.\d")
_COMMAND = re.compile(
    r"(?:^\+*|[$#]) ?((?:torchrun|deepspeed|accelerate launch|trl|llamafactory-cli|python3?)(?: [\w./:=,+@-]+)+?)"
    r"(?: *$| +[12&]?>| *\|)"
)
_COMMAND_LANDMARK = re.compile(r" [\w./-]{1,200}\.(?:py|ya?ml)\b")
_SCRIPT = re.compile(r"^([\w./-]{1,200}\.py) FAILED|'-u', '([\w./-]{1,200}\.py)'")
_RECORDING = re.compile(r"zerowatch: to read this again: zerowatch explain ([\w./-]{1,200}) *$")
_COMPLAINT = re.compile(
    r"what\(\): |\b(?:FATAL|Fatal|fatal|CRITICAL|ERROR)\b[]: ]|\b[Ee]rror: |panicked at|Assertion .{1,200} failed"
    r"|command not found|No such file or directory|can't open file|Permission denied|No space left"
)
_OF_A_LAUNCHER = re.compile(r"elastic|launch\.py|srun: |slurmstepd|exitcode|WARN|[Ww]arning|^ ")
_LAST_LINES = 100


class Work(NamedTuple):
    sequence: int
    operation: str
    elements_in: int | None
    elements_out: int | None


@dataclass
class Reports:
    versions: dict[str, str] = field(default_factory=dict)
    timed_out: dict[int, Work] = field(default_factory=dict)  # by rank
    enqueued: dict[int, dict[int, int]] = field(default_factory=dict)  # process group -> rank -> its last collective
    launcher_blames: int | None = None
    was_cancelled: bool = False
    command: str | None = None
    script: str | None = None
    recording: str | None = None
    stage: int | None = None
    has_trained: bool = False  # to its end
    has_succeeded: bool = False  # by the launcher's word
    uses_liger: bool = False
    complaint: str | None = None  # the last line that sounds like an error, and is no exception
    _listed_exits: dict[int | None, int] = field(default_factory=dict)
    _first_exits: dict[int | None, int] = field(default_factory=dict)

    @property
    def exits(self) -> dict[int | None, int]:
        """Rank, if the launcher names it -> exit code."""
        return self._listed_exits or self._first_exits

    @property
    def has_only_local_ranks(self) -> bool:
        """torchrun's closing list has global ranks, and its first line only the number within the host."""
        return not self._listed_exits and any(rank is not None for rank in self._first_exits)

    def read_squeezed(self, text: str) -> None:
        for rank, sequence, operation, *sizes in _TIMED_OUT.findall(text):
            elements_in, elements_out = (int(size) if size else None for size in sizes)
            self.timed_out.setdefault(int(rank), Work(int(sequence), operation, elements_in, elements_out))
        for group, rank, last in _ENQUEUED.findall(text):
            self.enqueued.setdefault(int(group), {})[int(rank)] = int(last)
        self._listed_exits.update((int(rank), int(code)) for rank, code in _LISTED_EXIT.findall(text))
        self._first_exits.update((int(rank), int(code)) for code, rank in _TORCHRUN_EXIT.findall(text))
        self._first_exits.update((None, int(code)) for code in _DEEPSPEED_EXIT.findall(text))
        if blamed := _ROOT_CAUSE.search(text):
            self.launcher_blames = int(blamed[1])
        if stage := _STAGE.search(text):
            self.stage = max(self.stage or 0, int(stage[1] or stage[2]))
        self.has_trained |= "train_runtime" in text
        self.has_succeeded |= "exitssuccessfully" in text
        self.uses_liger |= "ApplyingLigerkernels" in text or "use_liger_kernel=True" in text
        self.was_cancelled |= bool(_SLURM_CANCELLED.search(text))

    def _read_complaint(self, lines: list[str]) -> None:
        for line in lines[-_LAST_LINES:]:
            if _COMPLAINT.search(line[:500]) and not _OF_A_LAUNCHER.search(line.replace("  what()", "what()")):
                self.complaint = " ".join(line[:500].split())

    def read_printed(self, text: str) -> None:
        lines = text.split("\n")
        self._read_complaint(lines)
        for line in lines:
            if _MAY_HAVE_VERSION.search(line):
                for library, version in (found for pattern in _VERSIONS for found in pattern.findall(line)):
                    self.versions.setdefault(library.lower(), version)
            if self.script is None and ".py" in line and (script := _SCRIPT.search(line)):
                self.script = script[1] or script[2]
            if self.command is None and len(line) < 2000 and (".py" in line or ".y" in line):
                command = _COMMAND.search(line)
                self.command = command[1] if command and _COMMAND_LANDMARK.search(command[1]) else None
            if "read this again" in line and (recording := _RECORDING.search(line)):
                self.recording = recording[1]
