"""Ranks ran different modules within one pass.

Under ZeRO-3 every module call is a collective: all ranks must gather the same weights in the same order. When data
decides which modules run (a text-only batch skips the vision tower, a router picks other experts), the ranks pair up
gathers of different weights. Where the sizes differ, the job hangs or aborts. Where they are equal it goes on, with
weights stitched together from different modules, and can exit 0.

**Fix.** For a tower that some batches skip, run it on a dummy input and add its output times zero, so that backward
visits it too. For experts, call `deepspeed.utils.set_z3_leaf_modules(model, [TheMoeBlock])` before the engine is
built, so that the block is gathered whole. For random skipping such as LayerDrop, draw from one seed on all ranks.

A leaf module must get, by position, an input that needs a gradient. Otherwise, from DeepSpeed 0.18, most of its weights
may never change, or backward may crash.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import contrast, divergence_finding
from zerowatch._diagnose.findings.batches import add_batch
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, rank_list, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.ranks.divergence_kinds import Divergence, RankGroup
from zerowatch._diagnose.model.replay.actions import actions
from zerowatch._diagnose.model.replay.moment import lead_up
from zerowatch._diagnose.model.replay.passes import last_pass
from zerowatch._format import layout, tables
from zerowatch._read.names import Module, expand

LEAF_CAVEAT = "A leaf must get, by position, an input that needs a gradient, or from DeepSpeed 0.18 it may not train"
DUMMY_INPUT_OR_LEAF_MODULES = (
    f"run a dummy input through a skipped tower; mark MoE blocks with set_z3_leaf_modules. {LEAF_CAVEAT}"
)
_ROUTING = re.compile(r"(?i)expert|moe|rout|mixture")
_IN_EVERY_LOSS = "keep the same outputs in the loss on every rank: multiply a term by 0 instead of leaving it out"
_ONE_ORDER = "run the modules in one order on every rank: use one seed, or sort what decides it"
SAME_ORDER = "make every rank run the same modules, in the same order"
BACKWARD_EVERYWHERE = (
    "call backward on every rank for every batch: to skip a batch, multiply its loss by 0, or all_reduce the "
    "decision first"
)


def _mark_as_leaf(class_name: str, module: str) -> str:
    return (
        f"call deepspeed.utils.set_z3_leaf_modules(model, [{class_name}]) before the engine is built, so that "
        f"{module} is gathered whole. {LEAF_CAVEAT}"
    )


def _run_everywhere(module: str) -> str:
    return (
        f"run {module} on every rank in every pass: where a batch has no input for it, use a dummy one and add its"
        " output times 0"
    )


def _call_equally_often(module: str) -> str:
    return (
        f"call {module} equally often on every rank: all_reduce the count with MAX, and make up the difference with "
        "calls whose output counts 0"
    )


def _run_the_same(container: str) -> str:
    modules = f"modules of {container}" if container else "modules"
    return f"make every rank run the same {modules} in each pass (one seed, if the choice is random)"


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
        ran = _next_module(runner)
        instead = _next_module(skipper)
        if ran and (instead is None or _comes_before(divergence, ran, instead)):
            return skipper, runner, ran
    return None


def _fix(side: RankGroup, module: Module, is_skip: bool) -> str:
    assert side.action is not None
    container, _, number = module.name.rpartition(".")
    stack = side.action.moment.stack
    parent = side.process.names.module(stack[-1] if stack else None)
    leaf = _mark_as_leaf(parent.kind, str(parent))
    if parent.name and "expert" in module.name.lower():
        return leaf
    if is_skip and not number.isdecimal():
        return _run_everywhere(str(module))
    same = _run_the_same(container)
    modules = (name + kind for table in side.process.names.model_tables for name, kind in table.modules)
    if parent.name and number.isdecimal() and (not is_skip or any(map(_ROUTING.search, modules))):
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
    ours = _next_module(divergence.odd)
    theirs = _next_module(divergence.rest)
    return bool(ours and theirs and _runs_later(divergence.odd, theirs) and _runs_later(divergence.rest, ours))


def _add_batch(finding: Finding, divergence: Divergence, skip: tuple[RankGroup, RankGroup, Module] | None) -> None:
    side = skip[0] if skip else divergence.odd
    step = divergence.step
    position = side.action.moment.position if side.action else side.position
    taken = [note for note in side.process.batches() if note.step == step and note.event <= position]
    add_batch(finding, side.process.rank, step, taken[-1] if taken else None)


def _about_modules(case: Case, divergence: Divergence) -> Finding:
    ran = [
        (side, side.action.module) for side in (divergence.odd, divergence.rest) if side.action and side.action.module
    ]
    is_other_order = _is_other_order(divergence)
    story = contrast(divergence)
    skip = None if is_other_order else _skipped(divergence)
    if skip:
        skipper, runner, module = skip
        ran.insert(0, (runner, module))
        skippers = rank_list(skipper.ranks)
        runners = rank_list(runner.ranks)
        story = f"At step {divergence.step} {skippers} skipped {module}, while {runners} ran it."
    names = list(dict.fromkeys(module.name for _, module in ran if module.name))
    summary = "ranks ran different modules"
    fix = _fix(*ran[0], is_skip=bool(skip)) if ran else SAME_ORDER
    if skip and (calls := _calls_so_far(skipper, module)):
        summary = "ranks called one module a different number of times"
        fix = _call_equally_often(str(module))
        times = counted(calls, "time")
        story = f"At step {divergence.step} {skippers} called {module} {times}, and {runners} called it again."
    elif is_other_order:
        summary = "ranks ran the same modules in different orders"
        fix = _ONE_ORDER
    elif all(side.action and side.action.in_backward for side in (divergence.odd, divergence.rest)):
        summary = "after the same forward, backward reached different modules"
        fix = _IN_EVERY_LOSS
    if names:
        summary += f" ({names[0] if skip else some(names)})"
    finding = divergence_finding(case, divergence, summary, [story], fix, divergence.minority)
    finding.modules = names
    _add_batch(finding, divergence, skip)
    finding.parameters = sorted(_carried_weights(divergence), key=lambda name: not name.startswith(tuple(names[:1])))
    if any(side.action and side.action.in_backward for side in (divergence.odd, divergence.rest)):
        _point_at_the_forward(finding, divergence)
    return finding


def _point_at_the_forward(finding: Finding, divergence: Divergence) -> None:
    """What backward visits was settled where the loss was made. Under a Trainer, only that line is the user's own."""
    side = divergence.odd if divergence.odd.action else divergence.rest
    if side.action and (site := side.action.moment.pass_site):
        finding.sites.insert(0, Site.of("the forward pass", side.process.names.site(site)))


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
            fix=BACKWARD_EVERYWHERE,
        )


CAUSE = Cause(
    "module-divergence",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement", "tracing-error"),
    law=Law.SAME_COLLECTIVES,
    survey=survey,
)
