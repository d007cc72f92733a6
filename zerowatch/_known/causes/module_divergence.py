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

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

LEAF_CAVEAT = "A leaf must get, by position, an input that needs a gradient, or from DeepSpeed 0.18 it may not train"
DUMMY_INPUT_OR_LEAF_MODULES = (
    f"run a dummy input through a skipped tower; mark MoE blocks with set_z3_leaf_modules. {LEAF_CAVEAT}"
)
IN_EVERY_LOSS = "keep the same outputs in the loss on every rank: multiply a term by 0 instead of leaving it out"
ONE_ORDER = "run the modules in one order on every rank: use one seed, or sort what decides it"
RUN_EVERY_TOWER = "run every tower in every pass, on a dummy input where the batch has none"
SAME_ORDER = "make every rank run the same modules, in the same order"
BACKWARD_EVERYWHERE = (
    "call backward on every rank for every batch: to skip a batch, multiply its loss by 0, or all_reduce the "
    "decision first"
)


def mark_as_leaf(class_name: str, module: str) -> str:
    return (
        f"call deepspeed.utils.set_z3_leaf_modules(model, [{class_name}]) before the engine is built, so that "
        f"{module} is gathered whole. {LEAF_CAVEAT}"
    )


def run_everywhere(module: str) -> str:
    return (
        f"run {module} on every rank in every pass: where a batch has no input for it, use a dummy one and add its"
        " output times 0"
    )


def call_equally_often(module: str) -> str:
    return (
        f"call {module} equally often on every rank: all_reduce the count with MAX, and make up the difference with "
        "calls whose output counts 0"
    )


def run_the_same(container: str) -> str:
    modules = f"modules of {container}" if container else "modules"
    return f"make every rank run the same {modules} in each pass (one seed, if the choice is random)"


CAUSE = Cause(
    "module-divergence",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement", "tracing-error"),
    law=Law.SAME_COLLECTIVES,
)
