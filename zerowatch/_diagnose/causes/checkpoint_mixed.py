"""A checkpoint's shards come from different steps.

Each rank reads only its own file, so DeepSpeed loads the mixture without a word. It comes from two jobs that write
one tag, a save that was cut off while it overwrote an older one, or a partial copy. zerowatch compares the
optimizer's step count in the shards, so it cannot tell for an optimizer that keeps none.

**Fix.** Resume from another checkpoint. Give each save a tag of its own. `zerowatch check FOLDER` tests one
beforehand.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import checkpoint_mixed as known


def survey(case: Case) -> Iterator[Finding]:
    loads: dict[int, dict[int, list[int]]] = {}  # the load -> the optimizer's steps -> ranks
    for process in case.run.processes:
        for note in process.pinned(notes.OptimizerLoaded):
            loads.setdefault(note.index, {}).setdefault(note.optimizer_steps, []).append(process.rank)
    index = next((index for index, by_steps in loads.items() if len(by_steps) > 1), None)
    if index is None:
        return
    groups = sorted(loads[index].items(), reverse=True)
    behind = sorted(rank for _, ranks in groups[1:] for rank in ranks)
    process = case.run.ranks[behind[0]]
    note = next(note for note in process.pinned(notes.OptimizerLoaded) if note.index == index)
    counts = [f"{steps} on {rank_list(ranks)}" for steps, ranks in groups]
    yield Finding(
        known.WHAT,
        severity="warning",
        ranks=behind,
        step=note.step,
        sites=[Site.of("the load", process.names.site(note.site))],
        evidence=[
            f"The optimizer's step count is {some(counts, 4)}.",
            f"So zero_pp_rank_{behind[0]}'s optim_states.pt is older, and with it that rank's part of every weight.",
        ],
        fix=known.FIX,
    )


CAUSE = Cause(
    "checkpoint-mixed", __doc__, law=Law.WHOLE_CHECKPOINT, survey=survey, evidence="own", is_fixed_in_code=False
)
