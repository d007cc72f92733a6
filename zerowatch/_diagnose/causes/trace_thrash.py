"""The order of modules keeps changing, so prefetch is off.

ZeRO-3 prefetches only once it has recorded a whole pass and the next ones repeat it. LayerDrop, routing, or passes of
different shapes in turn make it drop the trace again and again. The results are right, but every module waits for its
own gather. TRL's hook registration in each step, and a switch to evaluation, are not counted.

**Fix.** Keep the order fixed: run every layer and mask its output, or mark the block that varies with
`set_z3_leaf_modules`. If the time lost is small, leave it. A leaf has
a trap of its own: see `released-before-backward`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes.module_divergence import LEAF_CAVEAT
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.replay.moment import moment_at
from zerowatch._format import notes
from zerowatch._read.process import Process

_FEWEST = 3
_LEAST_SHARE_OF_STEPS = 0.15
_RECENT_STEPS = 200
_NOTHING_TO_FIX = (
    "passes with and without a backward take turns; if that is how the trainer works, as in KTO, there is "
    "nothing to fix"
)
_KEEP_THE_ORDER = (
    "keep the order fixed (run every layer and mask its output), or mark the block that varies with "
    f"set_z3_leaf_modules. {LEAF_CAVEAT}"
)


def _is_change_of_order(note: notes.Trace) -> bool:
    if note.by != "trace_prologue" or note.registrations or not note.length:
        return False
    phases = note.phases + (note.began.phases if note.began else [])
    return "evaluate" not in phases and "generate" not in phases


def _time_lost(process: Process, first_step: int) -> list[str]:
    chapters = [note for note in process.notes(notes.Chapter) if note.step >= first_step]
    if len(chapters) < 2 or chapters[-1].time <= chapters[0].time:
        return []
    lost = sum(note.unprefetched_seconds for note in chapters[1:])
    span = chapters[-1].time - chapters[0].time
    return [
        f"Rank {process.rank} spent {lost:.2f} s of those steps' {span:.2f} s ({lost / span:.0%}) in gathers that "
        "were not prefetched."
    ]


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    last_step = process.stream.tail.step
    first_step = max(0, last_step - _RECENT_STEPS)
    changes = [note for note in process.notes(notes.Trace) if note.step >= first_step and _is_change_of_order(note)]
    steps = last_step - first_step
    if len(changes) < max(_FEWEST, steps * _LEAST_SHARE_OF_STEPS) or case.divergence:
        return
    names = process.names
    latest = changes[-1]
    expected = names.module(latest.expected)
    ran = names.module(moment_at(process, latest.event).last_module)
    yield Finding(
        "the order of modules keeps changing, so ZeRO-3 seldom prefetches",
        symptom="trace-cache-invalidated",
        severity="info",
        ranks=case.ranks_with(notes.Trace, lambda note: note.by == "trace_prologue"),
        step=changes[0].step,
        modules=[module.name for module in (expected, ran) if module.name],
        model=names.model(ran.model),
        sites=[Site.of("the pass", names.site(latest.site))],
        evidence=[
            f"The trace was dropped {len(changes)} times in {steps} steps. At step {latest.step} it expected "
            f"{expected if latest.expected else 'the pass to end'}, and {ran} ran.",
            *_time_lost(process, first_step),
        ],
        fix=_KEEP_THE_ORDER if expected.name and ran.name else _NOTHING_TO_FIX,
        wont_help=["setting the prefetch limits to 0"],
    )


CAUSE = Cause("trace-thrash", __doc__, symptoms=("trace-cache-invalidated",), survey=survey, needs_real_job=True)
