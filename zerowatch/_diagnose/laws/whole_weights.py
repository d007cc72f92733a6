"""A weight is whole whenever its values, shape or gradient are read or written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from zerowatch._diagnose.laws.law import Breach, Held, Law, Unknown, Verdict
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.holding import Holding, find_holding
from zerowatch._format import notes
from zerowatch._format.parts import Frame, FrameTensor
from zerowatch._read.names import Tensor, expand

_NOT_WHOLE = ("NOT_AVAILABLE", "INFLIGHT")  # one in flight is empty until its module waits for it


@dataclass
class _Breach(Breach):
    LAW = Law.WHOLE_WEIGHTS


@dataclass
class EmptyWeight(_Breach):
    tensor: FrameTensor
    frame: Frame  # whose code used it
    is_proved: bool


@dataclass
class EmptyCopy(_Breach):
    tensor: FrameTensor


@dataclass
class NoElements(_Breach):
    weight: Tensor


@dataclass
class FreedInUse(_Breach):
    holding: Holding


@dataclass
class LoadedIntoPlaceholders(_Breach):
    names: list[str]


@dataclass
class ReleasedInRecompute(_Breach):
    parameters: list[int]  # those that are known to have been empty


@dataclass
class SavedEmpty(_Breach):
    note: notes.EmptySave


@dataclass
class SizeRead(_Breach):
    note: notes.PlaceholderUse


def _whole_when_raised(failure: Failure) -> set[int]:
    """A later sighting finds these partitioned, because the exception has since left their gather."""
    sites = {phase.site for phase, _ in failure.moment.phases if phase.name == "gather"}
    latest = {note.site: note for note in failure.process.notes(notes.Gather) if note.site in sites}
    return {number for note in latest.values() for number in expand(note.parameters)}


def _near(frames: list[Frame]) -> list[Frame]:
    """Those that can have handed the operation its tensors, from the inside out."""
    outermost = 0
    for place, frame in enumerate(frames):
        if frame.function == "_call_impl" or not frame.library:
            outermost = place
    return frames[outermost:][::-1]


def _was_given_an_empty_tensor(frames: list[Frame], whole: set[int]) -> bool:
    """Whether the innermost operation was. torch's own functions check their arguments some lines down."""
    frame = next((frame for frame in frames if frame.tensors or frame.package != "torch"), None)
    if frame is None:
        return False
    empty = [tensor for tensor in frame.tensors if tensor.shape == [0] and tensor.parameter not in whole]
    return any(tensor.on_line or frame.package == "torch" for tensor in empty)


def _empty_tensors(failure: Failure) -> Iterator[tuple[FrameTensor, Frame, bool]]:
    """Each with the frame that holds it, and whether the failing operation used it. From every sighting."""
    if not failure.is_of_an_operation or failure.is_in_zero:
        return
    for sighting in failure.sightings:
        frames = _near(sighting.frames)
        whole = set() if sighting is failure.origin else _whole_when_raised(failure)
        was_given = _was_given_an_empty_tensor(frames, whole)
        for frame in frames:
            for tensor in frame.tensors:
                if tensor.shape == [0] and tensor.parameter not in whole:
                    yield tensor, frame, was_given and tensor.on_line


def _caught_in_the_act(failure: Failure) -> Iterator[tuple[FrameTensor, Frame, bool]]:
    """The watch on placeholders saw the operation itself raise, whatever its line names."""
    note = failure.process.last(notes.PlaceholderUse)
    if note is None or not note.has_raised or note.event != failure.origin.event:
        return
    lines = {(frame.file, frame.line) for frame in failure.names.site(note.site).frames[:1]}
    for frame in failure.frames:
        if (frame.file, frame.line) in lines:
            tensor = FrameTensor(
                name="a weight", argument=False, on_line=True, state=None, device="", dtype="", shape=[0]
            )
            tensor.parameter = note.parameters[0]
            tensor.status = "NOT_AVAILABLE"
            tensor.full_shape = note.full_shape
            yield tensor, frame, True


def empty_weight(failure: Failure) -> EmptyWeight | None:
    """The partitioned weight that the failing operation used; failing that, one that its callers held."""
    found = []
    for tensor, frame, is_used in (*_empty_tensors(failure), *_caught_in_the_act(failure)):
        if tensor.status in _NOT_WHOLE and tensor.full_shape != [0]:
            aliases = failure.names.parameter(tensor.parameter)
            name = aliases[0].name if aliases else tensor.state or tensor.name
            found.append(EmptyWeight(*failure.place, name, tensor, frame, is_used))
    return max(found, key=lambda weight: weight.is_proved, default=None)


def _empty_copy(failure: Failure) -> Iterator[tuple[Breach, bool]]:
    copies = failure.process.pinned(notes.Copy)
    if not copies:
        return
    tensors = [(tensor, is_used) for tensor, _, is_used in _empty_tensors(failure) if not tensor.status]
    if failure.is_in_zero:  # the copy was given an engine
        tensors = [(tensor, True) for _, tensor in failure.tensors() if tensor.full_shape == [0]]
    if tensors:
        tensor, _ = max(tensors, key=lambda pair: (pair[0].copied_at is not None, pair[1]))
        note = next((note for note in copies if note.site == tensor.copied_at), copies[-1])
        breach = EmptyCopy(failure.process.rank, note.event, tensor.state or tensor.name, tensor)
        yield breach, tensor.copied_at is not None and any(is_used for _, is_used in tensors)


def _no_elements(failure: Failure) -> Iterator[tuple[Breach, bool]]:
    # A deep copy of a partitioned model has weights with no elements too.
    if not failure.is_in_zero or failure.process.pinned(notes.Copy) or not failure.process.has_probe("weights"):
        return
    for tensor in failure.frames[-1].tensors:
        if tensor.full_shape and 0 in tensor.full_shape and (aliases := failure.names.parameter(tensor.parameter)):
            yield NoElements(*failure.place, aliases[0].name, aliases[0]), tensor.status == "NOT_AVAILABLE"


def loads_empty_weights(failure: Failure) -> bool:
    difference = failure.state_difference
    return difference is not None and any(weight.saved == [0] for weight in difference.resized)


def _in_a_load_or_save(failure: Failure) -> Iterator[tuple[Breach, bool]]:
    process = failure.process
    difference = failure.state_difference
    if difference and difference.partitioned:
        yield LoadedIntoPlaceholders(*failure.place, difference.partitioned[0], difference.partitioned), True
    elif not difference and failure.frames_in("load_state_dict") and _has_partitioned(failure):
        yield LoadedIntoPlaceholders(*failure.place, "the model", []), False
    if save := process.last(notes.EmptySave):
        yield SavedEmpty(process.rank, save.event, save.names[0], save), loads_empty_weights(failure)


def _in_a_recompute(failure: Failure) -> Iterator[tuple[Breach, bool]]:
    if failure.note.type == "CheckpointError":
        empty = [tensor for tensor in failure.frames[-1].tensors if tensor.shape == [0]]
        numbers = [tensor.parameter for tensor in empty if tensor.parameter is not None]
        yield ReleasedInRecompute(*failure.place, "a recomputed weight", numbers), bool(numbers)


def _has_partitioned(failure: Failure) -> bool:
    return bool(failure.process.pinned(notes.Partitioned) or failure.process.pinned(notes.Register))


def _divides_by(failure: Failure, use: notes.PlaceholderUse) -> bool:
    """The function that read the size of 0 has divided by zero."""
    reader = failure.names.site(use.site).frames[:1]
    place = (failure.frames[-1].file, failure.frames[-1].function)
    return failure.note.type == "ZeroDivisionError" and [(frame.file, frame.function) for frame in reader] == [place]


def _candidates(failure: Failure) -> Iterator[tuple[Breach, bool]]:
    """Each with whether the state proves it."""
    if holding := find_holding(failure):
        yield FreedInUse(*failure.place, holding.parameters[0], holding), True
    if weight := empty_weight(failure):
        yield weight, weight.is_proved
    for find in (_empty_copy, _no_elements, _in_a_load_or_save, _in_a_recompute):
        yield from find(failure)
    for use in reversed(failure.process.pinned(notes.PlaceholderUse)):
        if use.use in ("dimensions", "shape", "size") and not use.has_raised:
            yield (
                SizeRead(*failure.place, failure.names.parameter_name(use.parameters[0]), use),
                _divides_by(failure, use),
            )


def check(case: Case, failure: Failure) -> Verdict:
    candidates = list(_candidates(failure)) if failure.frames else []
    if breaches := [breach for breach, is_proved in candidates if is_proved]:
        return breaches
    if candidates or failure.process.pinned(notes.PlaceholderUse):
        return Unknown("a partitioned weight may have had a part in it", [breach for breach, _ in candidates])
    if not _has_partitioned(failure):
        return Unknown("no weight was partitioned")
    if failure.is_in_backward or failure.is_in_zero:
        return Unknown("the tensors that DeepSpeed and autograd hold are not recorded")
    if not failure.process.has_probe("placeholders") or any(_empty_tensors(failure)):
        return Unknown("a size of 0 may have been read from a partitioned weight earlier")
    return Held()
