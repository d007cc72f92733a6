"""An exception that ended a rank, with all that was recorded about it."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

from zerowatch._diagnose.findings.finding import Confidence, Finding, Site, Start
from zerowatch._diagnose.findings.shortening import shorten
from zerowatch._diagnose.model.replay.moment import Moment, moment_at
from zerowatch._diagnose.model.replay.passes import LastPass, last_pass
from zerowatch._format import notes
from zerowatch._format.parts import ErrorSummary, Frame, FrameTensor, StateDifference
from zerowatch._known.peer_errors import is_peer_error
from zerowatch._known.symptom import ErrorText, SymptomCode
from zerowatch._known.symptoms import identify
from zerowatch._read.names import Names, tensors_of
from zerowatch._read.process import Process

_OF_OPERATIONS = ("RuntimeError", "IndexError", "ValueError", "AssertionError", "ZeroDivisionError")
_COMMUNICATION = ("torch.distributed", "deepspeed.comm")
_CALL_PLUMBING = ("torch.", "python", "typing_extensions", "deepspeed.utils.nvtx", "deepspeed.comm")


def _is_about_a_peer(exception: ErrorSummary) -> bool:
    return is_peer_error(f"{exception.type}: {exception.message}")


@dataclass
class Failure:
    process: Process
    note: notes.Error  # as it ended the process, with every frame
    origin: notes.Error  # as a probe first saw it, before any clean-up changed its frames
    ranks: list[int] = field(default_factory=list)  # all that failed in the same way
    variants: dict[str, list[int]] = field(default_factory=dict)  # their ranks, by the exact text
    waited_in_vain: bool = False  # it came out of a collective that some other rank never answered
    follows_timeout: bool = False  # it came of data that an aborted collective never delivered

    @classmethod
    def of(cls, process: Process, note: notes.Error) -> Failure:
        earlier = process.notes(notes.Error)
        if note.earlier and _is_about_a_peer(note) and not _is_about_a_peer(note.earlier[-1]):
            # Clean-up after the rank's own error ran into peers that were already gone.
            own = note.earlier[-1]
            seen = (other for other in reversed(earlier) if other.message == own.message)
            rebuilt = replace(note, type=own.type, message=own.message, frames=own.frames, earlier=[], first_seen=None)
            note = next(seen, rebuilt)
        origin = next((other for other in earlier if other.number == note.first_seen), note)
        return cls(process, note, origin, [process.rank])

    @property
    def names(self) -> Names:
        return self.process.names

    @property
    def message(self) -> str:
        return self.note.message

    @property
    def frames(self) -> list[Frame]:
        """Outermost first."""
        return self.note.frames

    @property
    def headline(self) -> str:
        return headline(self.note)

    @property
    def is_consequence(self) -> bool:
        """It says only that another rank went away, or never came."""
        return (
            self.follows_timeout
            or self.waited_in_vain
            or any(map(_is_about_a_peer, (self.note, *self.note.earlier[-1:])))
        )

    @functools.cached_property
    def error_text(self) -> ErrorText:
        context = " ".join(f'File "{frame.file}", line {frame.line}, in {frame.function}' for frame in self.frames)
        return ErrorText.of(f"{self.note.type}: {self.message}", context)

    @functools.cached_property
    def symptom(self) -> SymptomCode | None:
        symptom = identify(self.error_text)
        return symptom.code if symptom else None

    @functools.cached_property
    def moment(self) -> Moment:
        return moment_at(self.process, self.origin.event, steps_back=1)

    @functools.cached_property
    def last_pass(self) -> LastPass:
        return last_pass(self.process, self.origin.event)

    @property
    def is_in_autograd(self) -> bool:
        """Raised by an operation of the backward pass itself, and not by Python code that the pass had called."""
        innermost = self.frames[-1] if self.frames else None
        if innermost is None or not innermost.library:
            return False
        return innermost.function in ("_engine_run_backward", "backward")

    @property
    def failed_load(self) -> notes.Checkpoint | None:
        """The load that this exception came out of."""
        note = self.process.last(notes.Checkpoint)
        is_its = note and note.failed and note.action == "load" and note.number > self.origin.number
        return note if is_its and self.frames_in("load_checkpoint") else None

    @property
    def place(self) -> tuple[int, int]:
        """Its rank, and its position in that rank's stream."""
        return self.process.rank, self.origin.event

    @functools.cached_property
    def sightings(self) -> list[notes.Error]:
        """Of it, and of the exceptions that it was raised from. A function's variables show only once it has ended."""
        causes = {(earlier.type, earlier.frames[-1].line) for earlier in self.note.earlier if earlier.frames}
        sightings = [self.origin]
        for note in (*self.process.notes(notes.Error), *self.process.notes(notes.PrintedError), self.note):
            is_cause = note.frames and (note.type, note.frames[-1].line) in causes and note.step == self.origin.step
            if note is not self.origin and (note is self.note or note.first_seen == self.origin.number or is_cause):
                sightings.append(note)
        return sightings

    @property
    def state_difference(self) -> StateDifference | None:
        return next((note.state_difference for note in self.sightings if note.state_difference), None)

    @property
    def caller(self) -> Frame | None:
        """The innermost frame that is more than torch's, or a decorator."""
        return next((frame for frame in reversed(self.frames) if not frame.library.startswith(_CALL_PLUMBING)), None)

    @property
    def operation_frames(self) -> list[Frame]:
        """From that frame inward."""
        caller = self.caller
        start = next((place for place, frame in enumerate(self.frames) if frame is caller), 0)
        frames = self.frames[start:]
        in_module = [place for place, frame in enumerate(frames) if frame.function == "_call_impl"]
        return frames[in_module[-1] :] if in_module else frames

    @property
    def operands(self) -> list[FrameTensor]:
        """Those of the innermost operation that has any with a name."""
        named = ([tensor for tensor in frame.tensors if tensor.is_operand] for frame in reversed(self.operation_frames))
        return next(filter(None, named), [])

    @property
    def is_of_an_operation(self) -> bool:
        """Whether it is of a type that an operation on unfit tensors raises."""
        return self.note.type in _OF_OPERATIONS or self.note.type.startswith("FakeTensor")

    @property
    def is_in_zero(self) -> bool:
        """Raised in DeepSpeed's own work, where partitioned weights are rightly at hand."""
        caller = self.caller
        if caller is None or caller.package != "deepspeed" or caller.library.endswith("zero.linear"):
            return False
        return not any(frame.function == "_call_impl" for frame in self.frames[self.frames.index(caller) :])

    @property
    def is_in_backward(self) -> bool:
        return bool(self.moment.phase("backward") or any(frame.library for frame in self.frames_in("backward")))

    @property
    def is_in_a_wait(self) -> bool:
        """Raised while it waited for a collective or a new group, and not by a check of the call's arguments."""
        caller = self.caller
        if caller is None or not self.frames[-1].library:
            return False
        if self.frames[-1].library.startswith(_COMMUNICATION):
            return self.frames[-1].operation == "wait"
        return caller.package == "deepspeed" and "wait" in (caller.function, caller.operation)

    def weights_of(self, index: int) -> list[str]:
        """The first few that ZeRO-3 gathers for a module. For a leaf module, those of its children too."""
        module = self.names.module(index)
        is_leaf = any(index in engine.leaves for engine in self.process.pinned(notes.Engine))
        names = []
        for table in self.names.model_tables:
            for tensor in tensors_of(table):
                is_inside = tensor.module == module.name or (is_leaf and tensor.module.startswith(f"{module.name}."))
                if tensor.model == module.model and tensor.number is not None and is_inside:
                    names.append(tensor.name)
        return list(dict.fromkeys(names))[:8]

    @property
    def identity(self) -> Hashable:
        """Equal for ranks that met the same error. Their sizes, addresses and device numbers may differ."""
        place = [(frame.function, frame.line) for frame in self.frames]
        message = "" if self.is_consequence else re.sub(r"0x[0-9a-f]+|(?<![#\d])\d+", "0", self.message)
        return self.note.type, self.is_consequence, message, *place

    def swallowed(self, since: int) -> list[notes.Error]:
        """The other exceptions that passed a probe after position `since`, and before this one."""
        return [
            note
            for note in self.process.notes(notes.Error)
            if since <= note.event and note.number < self.origin.number and note.through
        ]

    def frames_in(self, *functions: str) -> list[Frame]:
        return [frame for frame in self.frames if frame.function in functions]

    def tensors(self) -> Iterator[tuple[Frame, FrameTensor]]:
        """(frame, tensor), from the innermost frame out."""
        return ((frame, tensor) for frame in reversed(self.frames) for tensor in frame.tensors)

    @property
    def module(self) -> str | None:
        """The innermost module in the traceback or, failing that, in the module trace."""
        named = [frame.module for frame in self.frames if frame.module is not None]
        if named:
            return named[-1]
        return None if self.moment.module is None else self.names.module(self.moment.module).name

    @property
    def model(self) -> str | None:
        if survey := self.note.model:
            return self.names.model(survey.model) or f"{survey.class_} (no engine)"
        return self.names.model(self.names.module(self.moment.module).model)

    def site(self, label: str = "where it was raised") -> Site:
        return Site.of(label, self.note.site)

    def finding(
        self,
        summary: str,
        *,
        evidence: list[str],
        fix: str,
        confidence: Confidence = "established",
        sites: list[Site] | None = None,
        modules: list[str] | None = None,
        parameters: list[str] | None = None,
        wont_help: list[str] | None = None,
        ranks: list[int] | None = None,
        model: str | None = None,
        symptom: SymptomCode | None = None,
        start: Start | None = None,
    ) -> Finding:
        """A finding about this failure. What is not given is taken from the failure itself."""
        if modules is None:
            modules = [self.module] if self.module else []
        finding = Finding(summary, confidence=confidence, evidence=evidence, fix=fix, modules=modules, model=model)
        finding.sites = [self.site()] if sites is None else sites
        finding.parameters = parameters or []
        finding.wont_help = wont_help or []
        finding.ranks = ranks or self.ranks
        finding.start = start
        self.add_facts(finding)
        finding.symptom = symptom or self.symptom
        return finding

    def add_facts(self, finding: Finding) -> Finding:
        """Turns a finding about a fault into the explanation of this failure."""
        finding.symptom = self.symptom
        finding.phase = self.moment.label
        finding.error = self.headline
        finding.model = finding.model or self.model
        if finding.step is None:
            finding.step = self.origin.step
        return finding


def headline(exception: ErrorSummary) -> str:
    return shorten(f"{exception.type}: {exception.message}") if exception.message.strip() else exception.type
