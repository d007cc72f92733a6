"""A rank's stream as the actions that other ranks must mirror: module entries and collectives, each in context."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from zerowatch._diagnose.replay import Moment, replay
from zerowatch._diagnose.wording import at, counted, some
from zerowatch._recording import format as fmt
from zerowatch._recording.format import Facts
from zerowatch._recording.names import Module, expand
from zerowatch._recording.process import Process
from zerowatch._recording.stream import Chapter

_ERRAND_VERBS = {
    "evaluate": "evaluated",
    "generate": "called generate",
    "save": "saved",
    "load": "loaded a checkpoint",
    "gather": "entered GatheredParameters",
    "reward": "computed rewards",
    "weight-sync": "synced weights",
    "initialize": "built an engine",
}


def describe_collective(process: Process, code: int) -> str:
    """Such as "all_gather of vision.0.weight"."""
    _, index, size = fmt.split_code(code)
    call = process.table("call").get(index)
    if call is None:
        return "an unrecorded collective"
    if call["parameters"]:
        return (
            f"{call['operation']} of "
            f"{some([process.names.parameter_name(number) for number in expand(call['parameters'])], 2)}"
        )
    return (
        f"{call['operation']} of {counted(size, call['dtype'] + ' element')}"
        if call["dtype"]
        else str(call["operation"])
    )


@dataclass
class Action:
    moment: Moment  # just before it
    code: int
    generations: int = 0  # how many generate calls have had actions so far
    continues_pass: bool = False  # it is in the same forward or backward pass as the action before it
    was_generating: bool = False  # the action before it was inside generate

    def frozen(self) -> Action:
        return replace(self, moment=self.moment.frozen())

    @property
    def kind(self) -> int:
        return self.code & fmt.KIND_MASK

    @property
    def call(self) -> Facts | None:
        return (
            self.moment.process.table("call").get(fmt.split_code(self.code)[1]) if self.kind == fmt.COLLECTIVE else None
        )

    @property
    def module(self) -> Module | None:
        return self.moment.process.names.module(fmt.split_code(self.code)[1]) if self.kind in fmt.ENTRIES else None

    def token(self, is_coarse: bool) -> object:
        """Equal on two ranks that do the same. One that `is_coarse` leaves out the weights that are carried."""
        call = self.call
        if call is None:
            return self.kind, self.module
        key = (call["operation"], call["dtype"]) if is_coarse else call["key"]
        return call["lane"], key, fmt.split_code(self.code)[2]

    @property
    def own_site(self) -> Facts:
        return self.moment.process.names.site((self.call or {}).get("site"))

    @property
    def site(self) -> Facts:
        number = (self.call or {}).get("site") or (
            self.moment.pass_site if self.kind == fmt.FORWARD else self.moment.site
        )
        return self.moment.process.names.site(number)

    @property
    def is_trace_check(self) -> bool:
        """DeepSpeed compares the ranks' traces when a pass begins."""
        return any(call.endswith("reset_step") for call in self.own_site["through"])

    @property
    def is_own_collective(self) -> bool:
        """Asked for by the user or the trainer, and not a part of ZeRO's work."""
        call = self.call
        return bool(call and call["site"]) and not any(
            name.startswith("deepspeed ") for name in self.own_site["through"]
        )

    @property
    def grad(self) -> bool | None:
        """None outside a forward pass."""
        if self.moment.stack or self.kind == fmt.FORWARD:
            return self.moment.pass_grad
        grad: bool | None = (self.call or {}).get("grad") if self.is_trace_check else None
        return grad

    @property
    def context(self) -> object:
        return self.moment.errands, self.grad, self.generations

    @property
    def begins_training_pass(self) -> bool:
        return self.grad is True and not self.continues_pass and not self.moment.errands

    @property
    def in_backward(self) -> bool:
        return self.kind in (fmt.BACKWARD, fmt.RECOMPUTE) or self.moment.phase("backward") is not None

    def blocks(self, kind: str) -> set[tuple[str, int]]:
        """The user's blocks of a kind around it: loop, rank-test, setting-test, or any other test."""
        frames = self.site["frames"]
        return {(frame["file"], line) for frame in frames for found, line in frame.get("blocks", ()) if found == kind}

    def describe(self, shared_errands: list[str] | None = None) -> str:
        """Such as "saved at train.py:9". Errands that all ranks are on are no news."""
        errands = [errand for errand in self.moment.errands if errand not in (shared_errands or ())]
        if errands:
            what = _ERRAND_VERBS.get(errands[0], errands[0])
        elif self.grad is not None and not self.continues_pass:
            what = "began a training pass" if self.grad else "began a pass without gradients"
        elif self.module is not None:
            what = (
                f"ran {'the backward of ' * self.in_backward}{self.module}" if self.continues_pass else "began backward"
            )
        elif self.moment.phase("step"):
            what = "took an optimizer step"
        else:
            collective = describe_collective(self.moment.process, self.code).removeprefix("an ")
            what = f"issued {'an' if collective[0] in 'au' else 'a'} {collective}"
        return f"{what}{at(self.site)}"


def actions(process: Process, chapters: list[Chapter]) -> Iterator[Action]:
    """Each action's moment goes on changing: call `frozen()` on one that is kept."""
    generations, generation_began, previous_pass, was_generating = 0, None, None, False
    for moment, code in replay(process, chapters):
        kind = code & fmt.KIND_MASK
        if kind not in fmt.ENTRIES and kind != fmt.COLLECTIVE:
            continue
        action = Action(moment, code)
        if kind == fmt.COLLECTIVE and not (action.call or {}).get("lane"):
            continue
        began = next((position for phase, position in moment.phases if phase["name"] == "generate"), None)
        generations += began is not None and began != generation_began
        is_forward = bool(moment.stack) or kind == fmt.FORWARD
        this_pass = (is_forward, moment.pass_position) if is_forward or action.in_backward else None
        action.generations, action.was_generating = generations, was_generating
        action.continues_pass = this_pass is not None and this_pass == previous_pass
        yield action
        generation_began, previous_pass, was_generating = began, this_pass, began is not None
