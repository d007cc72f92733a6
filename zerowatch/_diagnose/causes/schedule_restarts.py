"""A resumed run begins its learning-rate schedule again.

A checkpoint holds only the scheduler that the engine was given. One that the script keeps for itself counts from 0
after a resume, so the job warms up again and never reaches the schedule's end. A load with `load_module_only`, or
without the optimizer's or the scheduler's state, is taken as a fresh start.

**Fix.** Pass the scheduler to `deepspeed.initialize`, or save and load its `state_dict` yourself.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import schedule_restarts as known


def survey(case: Case) -> Iterator[Finding]:
    shared = case.first_shared(
        notes.Updates, lambda note: not note.is_engines_schedule and known.rate_after(note) is not None
    )
    if shared and (resumed := shared.note.resumed):
        names = shared.process.names
        rate = known.rate_after(shared.note)
        engine = next(note for note in shared.process.pinned(notes.Engine) if note.engine == shared.note.engine)
        yield Finding(
            known.WHAT,
            severity="warning",
            ranks=shared.ranks,
            step=resumed.step,
            model=names.model(engine.model),
            sites=[
                Site.of("the load", names.site(resumed.site)),
                Site.of("where the engine got no lr_scheduler", names.site(engine.site)),
            ],
            evidence=[
                f"The checkpoint was saved after {counted(resumed.step, 'step')}, but the scheduler counted from 0.",
                f"The rate leapt from {resumed.learning_rate:.3g} to {rate:.3g} at the resume.",
            ],
            fix=known.FIX,
        )


CAUSE = Cause("schedule-restarts", __doc__, law=Law.WHOLE_CHECKPOINT, survey=survey)
