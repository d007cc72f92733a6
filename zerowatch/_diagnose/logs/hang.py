"""Explains a hang from the stacks of its ranks. A stack is one moment, so nothing here is established."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from zerowatch._diagnose.causes import (
    module_divergence,
    rank_stalled,
    subset_of_ranks,
    uneven_batches,
    unsynced_generation,
)
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, rank_list, some
from zerowatch._diagnose.model.endings.call_stack import CallStack, printed_frame, training_thread
from zerowatch._format.parts import Frame
from zerowatch._logs.dumps import Dump

_NEEDS_EVERY_RANK = {
    "save": "saving",
    "evaluate": "evaluating",
    "generate": "generating",
    "gather": "gathering weights",
    "load": "loading",
}
_PASSES = ("forward", "backward", "step")
_MOST_GROUPS = 6


def stack_of(dump: Dump) -> CallStack:
    threads = [[printed_frame(*frame) for frame in thread] for thread in dump.threads]
    threads = [[frame for frame in thread if frame.package != "zerowatch"] for thread in threads]
    main = max(threads, key=lambda thread: (any(frame.function == "<module>" for frame in thread), len(thread)))
    return CallStack(training_thread(main, [thread for thread in threads if thread is not main]))


@dataclass
class Group:
    """Processes with one stack."""

    stack: CallStack
    dumps: list[Dump]

    @property
    def ranks(self) -> list[int]:
        return sorted(dump.rank for dump in self.dumps if dump.rank is not None)

    @property
    def name(self) -> str:
        if len(self.ranks) == len(self.dumps):
            return rank_list(self.ranks)
        if all(dump.pid for dump in self.dumps):
            return f"{'process' if len(self.dumps) == 1 else 'processes'} {some([dump.pid for dump in self.dumps])}"
        return counted(len(self.dumps), "process", "processes")

    @property
    def waits(self) -> bool:
        return self.stack.is_waiting or self.stack.is_joining or self.stack.is_leaving

    def has(self, *functions: str) -> bool:
        return any(frame.function in functions for frame in self.stack.frames)

    @property
    def is_at_a_barrier(self) -> bool:
        return self.stack.is_leaving or self.has("barrier", "monitored_barrier")

    @property
    def is_in_a_pass(self) -> bool:
        return not set(self.stack.phases).isdisjoint(_PASSES)

    @property
    def pause(self) -> str | None:
        """What it does that is no training step, and yet needs every rank."""
        return next((phase for phase in self.stack.phases if phase in _NEEDS_EVERY_RANK), None)

    @property
    def activity(self) -> str:
        if self.stack.is_joining:
            return "waiting for the others to join"
        if self.waits and self.has("fetch_sub_module"):
            module = next((dump.module for dump in self.dumps if dump.module), None)
            return f"waiting for the weights of {f'a module of class {module}' if module else 'a module'}"
        if self.waits and self.has("reduce_independent_p_g_buckets_and_remove_grads", "allreduce_gradients"):
            return "reducing gradients"
        if self.stack.is_synchronising:
            return "waiting for the GPU"
        if self.waits:
            return "at a barrier" if self.is_at_a_barrier else "in a collective"
        is_moving = any(dump.is_moving for dump in self.dumps)
        return "running, outside any collective" if is_moving else "outside any collective"

    @property
    def sentence(self) -> str:
        places = [_place(frame) for frame in (*self.stack.site.frames[:1], *self.stack.frames[:1])]
        phase = f" ({self.stack.phase})" if self.stack.phase else ""
        return f"{self.name.capitalize()}: {self.activity}{phase}, at {', then '.join(dict.fromkeys(places))}."


def _place(frame: Frame) -> str:
    return f"{os.path.basename(frame.file)}:{frame.line} in {frame.function}"


def _groups(dumps: Iterable[Dump]) -> list[Group]:
    """The smallest first. DataLoader workers are left out, and so are launchers."""
    by_stack: dict[object, list[Dump]] = defaultdict(list)
    stacks: dict[object, CallStack] = {}
    for dump in dumps:
        stack = stack_of(dump)
        is_helper = any(frame.function in ("_worker_loop", "launch_agent") for frame in stack.frames)
        if stack.frames and not is_helper:
            key = dump.module, tuple(map(_place, stack.frames))
            by_stack[key].append(dump)
            stacks[key] = stack
    return sorted((Group(stacks[key], members) for key, members in by_stack.items()), key=lambda g: len(g.dumps))


def _size(groups: list[Group]) -> int:
    return sum(len(group.dumps) for group in groups)


def _blame(odd: list[Group], what: str, cause: str | None, fix: str, is_likely: bool) -> Finding:
    together = Group(odd[0].stack, [dump for group in odd for dump in group.dumps])
    return Finding(
        f"{together.name} {'is' if len(together.dumps) == 1 else 'are'} {what}",
        cause=cause,
        confidence="likely" if is_likely else "possible",
        ranks=together.ranks,
        hosts=sorted({dump.host for dump in together.dumps if dump.host}),
        phase=odd[0].stack.phase,
        sites=[Site.of(f"the line of {group.name}", group.stack.site) for group in odd[:3]],
        fix=fix,
    )


def _at_no_collective(odd: list[Group], waiting: list[Group], fix: str) -> Finding:
    if waiting and len(odd) == 1 and odd[0].stack.phases[-1:] != waiting[-1].stack.phases[-1:] and odd[0].is_in_a_pass:
        what = f"in {odd[0].stack.phases[-1]}, and the others are not"
        finding = _blame(odd, what, None, module_divergence.BACKWARD_EVERYWHERE, is_likely=False)
    else:
        is_likely = bool(waiting) and len(odd) == 1 and not odd[0].stack.innermost.library
        cause = rank_stalled.CAUSE.code if is_likely else None
        finding = _blame(odd, "at no collective, and the others wait", cause, fix, is_likely)
    finding.evidence.append("On NCCL, a line that reads a tensor waits for the GPU, and so for earlier collectives.")
    return finding


def _outside_collectives(busy: list[Group], waiting: list[Group]) -> Finding | None:
    """On NCCL a rank can wait at any line that reads a tensor, so a line of Python proves little by itself."""
    if moving := [group for group in busy if group.dumps[0].is_moving]:
        fix = "if that is long work, such as preparing data, let it run; if it is a loop that never ends, start there"
        finding = _blame(moving, "still running, and the others wait", None, fix, is_likely=True)
        return replace(finding, severity="warning", provisional=True)
    on_the_host = [group for group in busy if group.stack.is_in_host_code]
    largest = max(len(group.dumps) for group in (*busy, *waiting))
    few = [group for group in busy if len(group.dumps) < largest or (waiting and len(group.dumps) == 1)]
    odd = on_the_host or few
    if not odd or _size(odd) == _size(busy) + _size(waiting):
        return None
    fix = f"{rank_stalled.FIND_THE_CALL}. It may only be slow: look again in a while"
    if on_the_host:
        return _blame(odd, "outside a collective, and the others wait", rank_stalled.CAUSE.code, fix, bool(waiting))
    return _at_no_collective(odd, waiting, fix)


def _pausing_alone(pausing: list[Group]) -> Finding:
    pause = pausing[0].pause or ""
    odd = [group for group in pausing if group.pause == pause]
    if pause == "generate":
        fix = f"{subset_of_ranks.CALL_EVERYWHERE}; if all do, {unsynced_generation.SYNC}"
        return _blame(odd, "generating, and the others are not", None, fix, is_likely=True)
    what = f"{_NEEDS_EVERY_RANK[pause]}, and the others are not"
    return _blame(odd, what, subset_of_ranks.CAUSE.code, subset_of_ranks.NARROW_THE_RANK_TEST, is_likely=True)


def _in_other_collectives(groups: list[Group]) -> Finding | None:
    pausing = [group for group in groups if group.pause]
    others = [group for group in groups if not pausing or group.pause != pausing[0].pause]
    if pausing and others:
        return _pausing_alone(pausing)
    in_a_pass = [group for group in groups if group.is_in_a_pass]
    elsewhere = [group for group in groups if not group.is_in_a_pass]
    if in_a_pass and elsewhere:
        fix = f"{uneven_batches.SAME_NUMBER_OF_BATCHES}; if the pass is under a rank test, run it on every rank"
        finding = _blame(in_a_pass, "in a pass that the others do not run", None, fix, is_likely=True)
        finding.sites.append(Site.of(f"the line of {elsewhere[0].name}", elsewhere[0].stack.site))
        return finding
    is_tie = len(groups[0].dumps) == len(groups[-1].dumps)
    odd = groups if is_tie else groups[:-1]
    if in_a_pass and any(group.has("fetch_sub_module") for group in groups):
        fix = f"{module_divergence.SAME_ORDER}: {module_divergence.DUMMY_INPUT_OR_LEAF_MODULES}"
        what = "at different modules" if is_tie else "at another module than the others"
        # The host runs ahead of the GPU by a few fetches, so ranks that agree can stand apart too.
        return _blame(odd, what, module_divergence.CAUSE.code, fix, is_likely=False)
    what = "in different collectives" if is_tie else "in another collective than the others"
    return _blame(odd, what, None, subset_of_ranks.ALL_OR_NONE, is_likely=False)


def _no_odd_rank(groups: list[Group], unseen: list[int]) -> Finding:
    all_wait = all(group.waits for group in groups)
    finding = _blame(groups, "waiting" if all_wait else "outside any collective", None, "", is_likely=False)
    finding.ranks = []
    finding.hosts = []
    if all_wait and (unseen or _size(groups) == 1):
        finding.fix = "the rank that they wait for is not here: give the dumps of every host, and see if it exited"
    elif all_wait:
        finding.evidence.append("Ranks in one loop over layers or experts look alike, although they have diverged.")
        finding.fix = "record the next run; if it hangs at its first collective, look at NCCL_DEBUG=INFO"
    else:
        finding.severity = "warning"
        finding.fix = "look again in a while: if they have not moved, start from that line"
    return finding


def unseen_ranks(dumps: list[Dump]) -> list[int]:
    world = max((dump.world or 0 for dump in dumps), default=0)
    return sorted(set(range(world)) - {dump.rank for dump in dumps if dump.rank is not None})


def explain_hang(dumps: list[Dump]) -> Finding | None:
    """None if the job moves."""
    groups = _groups(dumps)
    if not groups or all(dump.is_moving for group in groups for dump in group.dumps):
        return None
    waiting = [group for group in groups if group.waits]
    busy = [group for group in groups if not group.waits]
    unseen = unseen_ranks(dumps)
    finding = _outside_collectives(busy, waiting) if busy else None
    if finding is None and waiting and len(groups) > 1:
        finding = _in_other_collectives(groups)
    finding = finding or _no_odd_rank(groups, unseen)
    sentences = [group.sentence for group in groups[:_MOST_GROUPS]]
    if len(groups) > _MOST_GROUPS:
        sentences.append(f"The other {_size(groups[_MOST_GROUPS:])} stand in {len(groups) - _MOST_GROUPS} more places.")
    if unseen:
        sentences.append(f"There is no stack of {rank_list(unseen)}, where the cause may lie instead.")
        finding.confidence = "possible"
    finding.evidence[:0] = sentences
    return finding
