"""Finds the cause `module-divergence` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import contrast, divergence_finding
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, rank_list, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.ranks.divergence_kinds import Divergence, RankGroup
from zerowatch._diagnose.replay.actions import actions
from zerowatch._diagnose.replay.moment import lead_up
from zerowatch._diagnose.replay.passes import last_pass
from zerowatch._diagnose.rules import Rule
from zerowatch._format import layout, tables
from zerowatch._known.causes import module_divergence as known
from zerowatch._read.names import Module, expand


def _next_module(side: RankGroup) -> Module | None:
    action = side.action
    return action.module if action and action.continues_pass and action.kind == layout.FORWARD else None


def _comes_before(divergence: Divergence, first: Module, second: Module) -> bool:
    """Whether some recent pass on either side ran both, in this order."""
    for side in (divergence.odd, divergence.rest):
        seen = False
        for action in actions(side.process, lead_up(side.process, side.position, steps_back=1)):
            if action.kind == layout.FORWARD:
                seen = (seen and action.continues_pass) or action.module == first
                if seen and action.module == second:
                    return True
    return False


def _skipped(divergence: Divergence) -> tuple[RankGroup, RankGroup, Module] | None:
    """The side that left a module out, the side that ran it, and the module."""
    for skipper, runner in ((divergence.odd, divergence.rest), (divergence.rest, divergence.odd)):
        ran, instead = _next_module(runner), _next_module(skipper)
        if ran and (instead is None or _comes_before(divergence, ran, instead)):
            return skipper, runner, ran
    return None


def _fix(side: RankGroup, module: Module, is_skip: bool) -> str:
    assert side.action is not None
    container, _, number = module.name.rpartition(".")
    stack = side.action.moment.stack
    parent = side.process.names.module(stack[-1] if stack else None)
    leaf = known.mark_as_leaf(parent.kind, str(parent))
    if parent.name and "expert" in module.name.lower():
        return leaf
    if is_skip and not number.isdecimal():
        return known.run_everywhere(str(module))
    same = known.run_the_same(container)
    if parent.name and number.isdecimal():
        return f"if data routes between them, as with experts, {leaf}; otherwise {same}"
    return same


def _carried_weights(divergence: Divergence) -> list[str]:
    names = []
    for side in divergence.sides[:4]:
        if side.entry and side.entry.lane != layout.GRADIENT_LANE:
            call = side.process.table(tables.Call)[layout.split_code(side.entry.code)[1]]
            names += [side.process.names.parameter_name(number) for number in expand(call.parameters)[:4]]
    return list(dict.fromkeys(names))


def _runs_later(side: RankGroup, module: Module) -> bool:
    """Whether the side ran the module further on in the same pass."""
    if side.action is None:
        return False
    start = side.action.moment
    for action in actions(side.process, side.process.stream.chapters(start.position)[:3]):
        if action.moment.position > start.position:
            if action.moment.pass_position != start.pass_position:
                return False
            if action.kind == layout.FORWARD and action.module == module:
                return True
    return False


def _calls_so_far(side: RankGroup, module: Module) -> int:
    """In the forward pass where the side diverged, or that it had just ended."""
    position = side.action.moment.position if side.action else side.position
    return sum(side.process.names.module(index) == module for index in last_pass(side.process, position).modules)


def _is_other_order(divergence: Divergence) -> bool:
    ours, theirs = _next_module(divergence.odd), _next_module(divergence.rest)
    return bool(ours and theirs and _runs_later(divergence.odd, theirs) and _runs_later(divergence.rest, ours))


def _about_modules(case: Case, divergence: Divergence) -> Finding:
    ran = [
        (side, side.action.module) for side in (divergence.odd, divergence.rest) if side.action and side.action.module
    ]
    is_other_order = _is_other_order(divergence)
    story, skip = contrast(divergence), None if is_other_order else _skipped(divergence)
    if skip:
        skipper, runner, module = skip
        ran.insert(0, (runner, module))
        skippers, runners = rank_list(skipper.ranks), rank_list(runner.ranks)
        story = f"At step {divergence.step} {skippers} skipped {module}, while {runners} ran it."
    names = list(dict.fromkeys(module.name for _, module in ran if module.name))
    summary, fix = "ranks ran different modules", _fix(*ran[0], is_skip=bool(skip)) if ran else known.SAME_ORDER
    if skip and (calls := _calls_so_far(skipper, module)):
        summary, fix = "ranks called one module a different number of times", known.call_equally_often(str(module))
        times = counted(calls, "time")
        story = f"At step {divergence.step} {skippers} called {module} {times}, and {runners} called it again."
    elif is_other_order:
        summary, fix = "ranks ran the same modules in different orders", known.ONE_ORDER
    elif all(side.action and side.action.in_backward for side in (divergence.odd, divergence.rest)):
        summary, fix = "after the same forward, backward reached different modules", known.IN_EVERY_LOSS
    if names:
        summary += f" ({names[0] if skip else some(names)})"
    return divergence_finding(
        case,
        divergence,
        summary,
        [story],
        ranks=divergence.minority,
        modules=names,
        parameters=sorted(_carried_weights(divergence), key=lambda name: not name.startswith(tuple(names[:1]))),
        fix=fix,
    )


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence and divergence.kind == "modules" and not case.external_read:
        yield _about_modules(case, divergence)
    elif divergence and divergence.kind == "backward":
        yield divergence_finding(
            case,
            divergence,
            "some ranks skipped a backward pass",
            [contrast(divergence)],
            ranks=divergence.minority,
            fix=known.BACKWARD_EVERYWHERE,
        )


RULE = Rule(known.CAUSE, survey=survey, precedence=2)
