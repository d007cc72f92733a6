"""Ranks ran different modules within one pass.

Under ZeRO-3 every module call is a collective: all ranks must gather the same weights in the same order. When data
decides which modules run (a text-only batch skips the vision tower, a router picks other experts), the ranks pair up
gathers of different weights. Where the sizes differ, the job hangs or aborts. Where they are equal it goes on, with
weights stitched together from different modules, and can exit 0.

**Fix.** For a tower that some batches skip, run it on a dummy input and add its output times zero, so that backward
visits it too. For experts, call `deepspeed.utils.set_z3_leaf_modules(model, [TheMoeBlock])` before the engine is
built, so that the block is gathered whole. For random skipping such as LayerDrop, draw from one seed on all ranks.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.actions import actions
from zerowatch._diagnose.case import Case
from zerowatch._diagnose.divergence import contrast, fork_finding
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.fork_kinds import Fork, Side
from zerowatch._diagnose.replay import lead_up
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import rank_list, some
from zerowatch._recording import format as fmt
from zerowatch._recording.names import Module, expand


def _next_module(side: Side) -> Module | None:
    return (
        side.action.module if side.action and side.action.continues_pass and side.action.kind == fmt.FORWARD else None
    )


def _comes_before(fork: Fork, first: Module, second: Module) -> bool:
    """Whether some recent pass on either side ran both, in this order."""
    for side in (fork.odd, fork.rest):
        seen = False
        for action in actions(side.process, lead_up(side.process, side.position, steps_back=1)):
            if action.kind == fmt.FORWARD:
                seen = (seen and action.continues_pass) or action.module == first
                if seen and action.module == second:
                    return True
    return False


def _skipped(fork: Fork) -> tuple[Side, Side, Module] | None:
    """The side that left a module out, the side that ran it, and the module."""
    for skipper, runner in ((fork.odd, fork.rest), (fork.rest, fork.odd)):
        ran, instead = _next_module(runner), _next_module(skipper)
        if ran and (instead is None or _comes_before(fork, ran, instead)):
            return skipper, runner, ran
    return None


def _fix(side: Side, module: Module, is_skip: bool) -> str:
    assert side.action is not None
    container, _, number = module.name.rpartition(".")
    stack = side.action.moment.stack
    parent = side.process.names.module(stack[-1] if stack else None)
    leaf = (
        f"call deepspeed.utils.set_z3_leaf_modules(model, [{parent.kind}]) before the engine is built, so that "
        f"{parent} is gathered whole"
    )
    if parent.name and "expert" in module.name.lower():
        return leaf
    if not number.isdecimal() and is_skip:
        return (
            f"run {module} on every rank in every pass: where a batch has no input for it, use a dummy one and "
            "add its output times 0"
        )
    same = (
        f"make every rank run the same modules{f' of {container}' if container else ''} in each pass (one seed, "
        "if the choice is random)"
    )
    return (
        f"if data routes between them, as with experts, {leaf}; otherwise {same}"
        if parent.name and number.isdecimal()
        else same
    )


def _about_modules(case: Case, fork: Fork) -> Finding:
    ran = [
        (side, module)
        for side in (fork.odd, fork.rest)
        if (module := _next_module(side) or (side.action and side.action.module))
    ]
    story, skip = contrast(fork), _skipped(fork)
    if skip:
        skipper, runner, module = skip
        ran.insert(0, (runner, module))
        story = (
            f"At step {fork.step} {rank_list(skipper.ranks)} skipped {module}, while {rank_list(runner.ranks)} ran it."
        )
    carried = [
        side.process.names.parameter_name(number)
        for side in fork.sides[:4]
        if side.entry and side.entry.lane != fmt.GRADIENT_LANE
        for number in expand(side.process.table("call")[fmt.split_code(side.entry.code)[1]]["parameters"])[:4]
    ]
    names = list(dict.fromkeys(module.name for _, module in ran if module.name))
    return fork_finding(
        case,
        fork,
        f"ranks ran different modules{f' ({some(names[:1] if skip else names)})' if names else ''}",
        [story],
        ranks=fork.minority,
        modules=names,
        parameters=sorted(dict.fromkeys(carried), key=lambda name: not name.startswith(tuple(names[:1]))),
        fix=_fix(*ran[0], is_skip=bool(skip)) if ran else "make every rank run the same modules, in the same order",
    )


def survey(case: Case) -> Iterator[Finding]:
    fork = case.fork
    if fork and fork.kind == "modules":
        yield _about_modules(case, fork)
    elif fork and fork.kind == "backward":
        fix = (
            "call backward on every rank for every batch: to skip a batch, multiply its loss by 0, or all_reduce "
            "the decision first"
        )
        yield fork_finding(
            case, fork, "some ranks skipped a backward pass", [contrast(fork)], ranks=fork.minority, fix=fix
        )


RULE = Rule(
    "module-divergence",
    __doc__,
    ("collective-timeout", "rank-disagreement", "tracing-error"),
    survey=survey,
    precedence=2,
)
