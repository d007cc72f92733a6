"""A rank's stream as the actions that other ranks must mirror: module entries and collectives, each in context."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from zerowatch._diagnose.findings.wording import at, counted, some
from zerowatch._diagnose.model.replay.moment import Moment, replay
from zerowatch._format import layout, tables
from zerowatch._format.parts import BlockKind, CallSite
from zerowatch._read.names import Module, expand
from zerowatch._read.process import Process
from zerowatch._read.stream import Chapter

_PHASE_VERBS = {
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
    _, index, size = layout.split_code(code)
    call = process.table(tables.Call).get(index)
    if call is None:
        return "an unrecorded collective"
    if call.parameters:
        weights = [process.names.parameter_name(number) for number in expand(call.parameters)]
        return f"{call.operation} of {some(weights, 2)}"
    if call.dtype:
        return f"{call.operation} of {counted(size, f'{call.dtype} element')}"
    return call.operation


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
        return self.code & layout.KIND_MASK

    @property
    def index(self) -> int:
        return layout.split_code(self.code)[1]

    @property
    def call(self) -> tables.Call | None:
        if self.kind != layout.COLLECTIVE:
            return None
        return self.moment.process.table(tables.Call).get(self.index)

    @property
    def lane(self) -> str | None:
        return call.lane if (call := self.call) else None

    @property
    def module(self) -> Module | None:
        return self.moment.process.names.module(self.index) if self.kind in layout.ENTRIES else None

    def token(self, is_coarse: bool) -> object:
        """Equal on two ranks that do the same. One that `is_coarse` leaves out the weights that are carried."""
        call = self.call
        if call is None:
            return self.kind, self.module
        key = (call.operation, call.dtype) if is_coarse else call.key
        return call.lane, key, layout.split_code(self.code)[2]

    @property
    def own_site(self) -> CallSite:
        return self.moment.process.names.site(self.call.site if self.call else None)

    @property
    def site(self) -> CallSite:
        if self.call and self.call.site:
            return self.own_site
        number = self.moment.pass_site if self.kind == layout.FORWARD else self.moment.site
        return self.moment.process.names.site(number)

    @property
    def is_trace_check(self) -> bool:
        """DeepSpeed compares the ranks' traces when a pass begins."""
        return any(call.endswith("reset_step") for call in self.own_site.through)

    @property
    def builds_a_module(self) -> bool:
        """Under zero.Init, each weight is sent from rank 0 as soon as its module is built."""
        return any(call.endswith("_post_init_method") for call in self.own_site.through)

    @property
    def is_own_collective(self) -> bool:
        """Asked for by the user or the trainer, and not a part of ZeRO's work."""
        return bool(self.call and self.call.site) and not self.own_site.passes_through("deepspeed")

    @property
    def grad(self) -> bool | None:
        """None outside a forward pass."""
        if self.moment.stack or self.kind == layout.FORWARD:
            return self.moment.pass_grad
        return self.call.grad if self.call and self.is_trace_check else None

    @property
    def context(self) -> object:
        return self.moment.extra_phases, self.grad, self.generations

    @property
    def begins_training_pass(self) -> bool:
        return self.grad is True and not self.continues_pass and not self.moment.extra_phases

    @property
    def in_backward(self) -> bool:
        return self.kind in (layout.BACKWARD, layout.RECOMPUTE) or self.moment.phase("backward") is not None

    def blocks(self, kind: BlockKind) -> set[tuple[str, int]]:
        """The user's blocks of a kind around it: loop, rank-test, setting-test, or any other test."""
        frames = self.site.frames
        return {(frame.file, line) for frame in frames for found, line in frame.blocks if found == kind}

    def describe(self, shared_phases: list[str] | None = None) -> str:
        """Such as "saved at train.py:9". Phases that all ranks are in are no news."""
        extra_phases = [name for name in self.moment.extra_phases if name not in (shared_phases or ())]
        if extra_phases:
            what = _PHASE_VERBS.get(extra_phases[0], extra_phases[0])
        elif self.builds_a_module:
            what = "built a module under zero.Init"
        elif self.grad is not None and not self.continues_pass:
            what = "began a training pass" if self.grad else "began a pass without gradients"
        elif self.module is not None and not self.continues_pass:
            what = "began backward"
        elif self.module is not None:
            what = f"ran the backward of {self.module}" if self.in_backward else f"ran {self.module}"
        elif self.moment.phase("step"):
            what = "took an optimizer step"
        elif self.call is None:
            what = "issued an unrecorded collective"
        else:
            article = "an" if self.call.operation[0] in "au" else "a"
            what = f"issued {article} {describe_collective(self.moment.process, self.code)}"
        return f"{what}{at(self.site)}"


def actions(process: Process, chapters: list[Chapter]) -> Iterator[Action]:
    """Each action's moment goes on changing: call `frozen()` on one that is kept."""
    generations = 0
    generation_began = None
    previous_pass = None
    was_generating = False
    for moment, code in replay(process, chapters):
        kind = code & layout.KIND_MASK
        if kind not in layout.ENTRIES and kind != layout.COLLECTIVE:
            continue
        action = Action(moment, code)
        if kind == layout.COLLECTIVE and not action.lane:
            continue
        began = next((position for phase, position in moment.phases if phase.name == "generate"), None)
        if began is not None and began != generation_began:
            generations += 1
        is_forward = bool(moment.stack) or kind == layout.FORWARD
        this_pass = (is_forward, moment.pass_position) if is_forward or action.in_backward else None
        action.generations = generations
        action.was_generating = was_generating
        action.continues_pass = this_pass is not None and this_pass == previous_pass
        yield action
        generation_began = began
        previous_pass = this_pass
        was_generating = began is not None
