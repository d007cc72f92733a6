"""The modules and parameters that run are those that a live engine hooked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from zerowatch._diagnose.laws.law import Breach, Held, Law, Unknown, Verdict
from zerowatch._diagnose.laws.whole_weights import EmptyWeight, empty_weight
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._format.parts import Frame

_TRAINING_CALLS = ("backward", "step", "_take_model_step", "save_checkpoint", "offload_states", "reload_states")
_CHANGES = (notes.LateParameters, notes.LateModules, notes.TrainableChanged, notes.GroupsDropped, notes.TraceUnreadable)


@dataclass
class _Breach(Breach):
    LAW = Law.HOOKED_MODEL


@dataclass
class Unhooked(_Breach):
    note: notes.Destroy | notes.HooksRemoved
    weight: EmptyWeight


@dataclass
class Renumbered(_Breach):
    note: notes.TraceUnreadable


@dataclass
class AddedLate(_Breach):
    note: notes.LateParameters | notes.LateModules


@dataclass
class ReadLate(_Breach):
    note: notes.ExternalParameter


@dataclass
class GroupsDropped(_Breach):
    note: notes.GroupsDropped


@dataclass
class OutsideTheModel(_Breach):
    note: notes.Build


@dataclass
class WrappedOptimizer(_Breach):
    pass


@dataclass
class NoOptimizer(_Breach):
    engine: notes.Engine
    call: Frame


def _unhooked(failure: Failure) -> Iterator[Breach]:
    weight = empty_weight(failure)
    aliases = failure.names.parameter(weight.tensor.parameter) if weight else []
    if weight is None or not aliases or not failure.note.in_module_call:
        return
    process = failure.process
    engines = {note.engine for note in process.pinned(notes.Engine) if note.model == aliases[0].model}
    registers = [note for note in process.notes(notes.Register) if note.engine in engines]
    ends: list[notes.Destroy | notes.HooksRemoved] = [*process.notes(notes.Destroy), *process.notes(notes.HooksRemoved)]
    for note in ends if registers else ():
        if note.engine == registers[-1].engine and note.number > registers[-1].number:
            yield Unhooked(process.rank, note.event, weight.subject, note, weight)
            return


def _in_the_trace(failure: Failure) -> Iterator[Breach]:
    process = failure.process
    if (
        not failure.frames[-1].library.endswith("partitioned_param_coordinator")
        or failure.note.type == "AttributeError"
    ):
        return
    unreadable = process.last(notes.TraceUnreadable)
    if unreadable and failure.frames_in("construct_parameter_trace_from_module_trace"):
        yield Renumbered(process.rank, unreadable.event, f"engine {unreadable.engine}", unreadable)
    completed = [note.event for note in process.notes(notes.Trace) if note.mode == "COMPLETE"]
    for note in reversed(process.pinned(notes.ExternalParameter)):
        if completed and note.event >= completed[-1] and note.step >= failure.origin.step - 1:
            yield ReadLate(process.rank, note.event, failure.names.parameter_name(note.parameter), note)


def _lacks_a_mark(failure: Failure) -> bool:
    """DeepSpeed asked a weight or a module for an attribute that it gives to all that it knows."""
    if failure.note.type != "AttributeError":
        return False
    missing = failure.note.missing_attribute
    if missing and missing.name.startswith("ds_"):
        return True
    return failure.frames[-1].package == "deepspeed" and not (missing and missing.package == "deepspeed")


def _added_late(failure: Failure) -> Iterator[Breach]:
    process = failure.process
    for note in process.pinned(notes.LateParameters):
        is_at_work = failure.module in note.modules and failure.is_of_an_operation
        is_misplaced = empty_weight(failure) or len({tensor.device for tensor in failure.operands}) > 1
        if _lacks_a_mark(failure) or (is_at_work and is_misplaced):
            yield AddedLate(process.rank, note.event, note.parameters[0], note)
            return
    if (late := process.last(notes.LateModules)) and _lacks_a_mark(failure):
        yield AddedLate(process.rank, late.event, late.modules[0], late)


def _in_the_optimizer(failure: Failure) -> Iterator[Breach]:
    process = failure.process
    innermost = failure.frames[-1]
    if innermost.library == "torch.optim.lr_scheduler":
        given = innermost.argument_types.get("optimizer", "")
        if innermost.function == "__init__" and given.startswith("DeepSpeed"):
            yield WrappedOptimizer(*failure.place, given)
        elif (dropped := process.last(notes.GroupsDropped)) and failure.note.type == "ValueError":
            yield GroupsDropped(process.rank, dropped.event, "the optimizer", dropped)
    build = process.last(notes.Build)
    is_unknown_key = failure.note.type == "KeyError" and innermost.package == "deepspeed"
    if build and build.outside_model and (_lacks_a_mark(failure) or is_unknown_key):
        yield OutsideTheModel(process.rank, build.event, "the optimizer", build)


def _no_optimizer(failure: Failure) -> Iterator[Breach]:
    calls = [frame for frame in failure.frames_in(*_TRAINING_CALLS) if frame.package in ("deepspeed", "accelerate")]
    if not calls or failure.frames[-1].package not in ("deepspeed", "accelerate"):
        return
    if failure.note.type not in ("AttributeError", "AssertionError", "RuntimeError"):
        return
    engines = failure.process.pinned(notes.Engine)
    if phase := failure.moment.phase("backward", "step", "save", "load"):
        engines = [engine for engine in engines if engine.engine == phase.engine]
    if engines and not any(engine.trains for engine in engines):
        yield NoOptimizer(failure.process.rank, engines[0].event, f"engine {engines[0].engine}", engines[0], calls[0])


def check(case: Case, failure: Failure) -> Verdict:
    process = failure.process
    finders = (_unhooked, _in_the_trace, _added_late, _in_the_optimizer, _no_optimizer) if failure.frames else ()
    if breaches := [breach for find in finders for breach in find(failure)]:
        return breaches
    if not (process.pinned(notes.Register) and process.has_probe("modules") and process.has_probe("setup")):
        return Unknown("no engine was seen to hook the model")
    if any(map(process.last, _CHANGES)) or any(read.step > 0 for read in process.pinned(notes.ExternalParameter)):
        return Unknown("the model changed after its engine was built, with no link to this error")
    return Held()
