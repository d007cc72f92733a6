"""The order of modules keeps changing, so prefetch is off.

ZeRO-3 prefetches only once it has recorded a whole pass and the next ones repeat it. LayerDrop, routing, or passes of
different shapes in turn make it drop the trace again and again. The results are right, but every module waits for its
own gather. TRL's hook registration in each step, and a switch to evaluation, are not counted.

**Fix.** Keep the order fixed: run every layer and mask its output, or mark the block that varies with
`set_z3_leaf_modules`. If the time lost is small, leave it.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.replay import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process

_FEWEST, _LEAST_SHARE_OF_STEPS, _RECENT_STEPS = 3, 0.15, 200


def _is_change_of_order(note: Facts) -> bool:
    if note["by"] != "trace_prologue" or note["registrations"] or not note["length"]:
        return False
    return not {"evaluate", "generate"} & {*note["phases"], *(note["began"] or {}).get("phases", ())}


def _time_lost(process: Process, first_step: int) -> list[str]:
    chapters = [note for note in process.notes("chapter") if note["step"] >= first_step]
    if len(chapters) < 2 or chapters[-1]["time"] <= chapters[0]["time"]:
        return []
    lost = sum(note.get("unprefetched_seconds", 0) for note in chapters[1:])
    span = chapters[-1]["time"] - chapters[0]["time"]
    return [
        f"Rank {process.rank} spent {lost:.2f} s of those steps' {span:.2f} s ({lost / span:.0%}) in gathers that "
        "were not prefetched."
    ]


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    last_step = process.stream.tail.step
    first_step = max(0, last_step - _RECENT_STEPS)
    changes = [note for note in process.notes("trace") if note["step"] >= first_step and _is_change_of_order(note)]
    steps = last_step - first_step
    if len(changes) < max(_FEWEST, steps * _LEAST_SHARE_OF_STEPS) or case.fork:
        return
    names, latest = process.names, changes[-1]
    expected, ran = names.module(latest["expected"]), names.module(moment_at(process, latest["event"]).last_module)
    yield Finding(
        "the order of modules keeps changing, so ZeRO-3 seldom prefetches",
        symptom="trace-cache-invalidated",
        severity="info",
        ranks=case.ranks_with("trace", lambda note: note["by"] == "trace_prologue"),
        step=changes[0]["step"],
        modules=[module.name for module in (expected, ran) if module.name],
        model=names.model(ran.model),
        sites=[Site.of("the pass", names.site(latest["site"]))],
        evidence=[
            f"The trace was dropped {len(changes)} times in {steps} steps. At step {latest['step']} it expected "
            f"{expected if latest['expected'] else 'the pass to end'}, and {ran} ran.",
            *_time_lost(process, first_step),
        ],
        fix="passes with and without a backward take turns; if that is how the trainer works, as in KTO, there is "
        "nothing to fix"
        if latest["expected"] is None or not ran.name or not expected.name
        else "keep the order fixed (run every layer and mask its output), or mark the block that varies with "
        "set_z3_leaf_modules",
        wont_help=["setting the prefetch limits to 0"],
    )


RULE = Rule("trace-thrash", __doc__, ("trace-cache-invalidated",), survey=survey, precedence=8)
