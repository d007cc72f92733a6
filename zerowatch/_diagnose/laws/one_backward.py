"""Each forward with gradients is followed by exactly one backward, which reaches the modules that ran."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from zerowatch._diagnose.laws.law import Breach, Held, Law, Unknown, Verdict
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.replay.passes import BackwardCall
from zerowatch._format import notes
from zerowatch._format.parts import FrameTensor


@dataclass
class _Breach(Breach):
    LAW = Law.ONE_BACKWARD


@dataclass
class SecondBackward(_Breach):
    first: BackwardCall
    second: BackwardCall


@dataclass
class UnfitLoss(_Breach):
    loss: FrameTensor | None  # None if it was no tensor. The subject is then its type


@dataclass
class OpaqueOutput(_Breach):
    module: int
    class_: str


def _second_backward(failure: Failure) -> tuple[Breach, bool] | None:
    """With whether the state proves it: two engines, or a retained graph, can rightly have a backward each."""
    calls = failure.last_pass.backwards
    if len(calls) < 2 or not calls[-2].reached or failure.note.type != "RuntimeError":
        return None
    first, second = calls[-2:]
    if first.engine == second.engine:
        is_proved = failure.is_in_autograd and not second.reached
    else:
        is_proved = not set(first.reached).isdisjoint(second.reached)
    return SecondBackward(*failure.place, "the loss", first, second), is_proved


def _unfit_loss(failure: Failure) -> Iterator[Breach]:
    calls = failure.last_pass.backwards
    if failure.moment.phase("backward") and calls and calls[-1].reached:
        return
    if not failure.frames[-1].library.startswith(("torch.autograd", "torch._tensor", "deepspeed", "accelerate")):
        return
    for frame in failure.frames_in("backward")[::-1]:
        loss = next(
            (each for each in frame.tensors if each.argument and each.name in ("loss", "self", "tensors")), None
        )
        given = frame.argument_types.get("loss", "Tensor")
        if loss and (loss.autograd in ("none", "inference") or math.prod(loss.shape or []) != 1):
            yield UnfitLoss(*failure.place, "the loss", loss)
        elif loss is None and frame.library and given != "Tensor":
            yield UnfitLoss(*failure.place, given, None)
        if loss or given != "Tensor":
            return


def _opaque_outputs(failure: Failure) -> Iterator[Breach]:
    if not failure.is_in_autograd or failure.note.type != "RuntimeError":
        return
    latest = failure.last_pass
    reached = latest.backwards[-1].reached if latest.backwards else []
    returned = {note.module: note.class_ for note in failure.process.pinned(notes.OpaqueOutput)}
    for index in reversed(latest.modules):
        if index in returned and index not in reached and failure.weights_of(index):
            yield OpaqueOutput(*failure.place, failure.names.module(index).name, index, returned[index])


def check(case: Case, failure: Failure) -> Verdict:
    process = failure.process
    if failure.is_in_backward:
        second = _second_backward(failure)
        breaches = [second[0]] if second and second[1] else [*_unfit_loss(failure), *_opaque_outputs(failure)]
        return breaches or Unknown(
            "the graph that backward went through is not recorded", [second[0]] if second else []
        )
    backwards = failure.last_pass.backwards
    if not (process.pinned(notes.Register) and process.has_probe("modules") and (failure.origin.step or backwards)):
        return Unknown("no backward pass is recorded")
    if len(backwards) > 1 or not all(call.reached for call in backwards):
        return Unknown("the latest pass had not just one backward, with no link to this error")
    return Held()
