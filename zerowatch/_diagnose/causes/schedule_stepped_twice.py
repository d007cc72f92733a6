"""Both the engine and the script step the scheduler.

The engine steps the scheduler that it was given, once for each update. If the loop does so too, the warm-up is too
short, and the rate reaches its end halfway through the job, or sooner with accumulation.

**Fix.** Remove the loop's own `scheduler.step()`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import schedule_stepped_twice as known


def survey(case: Case) -> Iterator[Finding]:
    if shared := case.first_shared(notes.Updates, known.pace):
        note = shared.note
        yield Finding(
            known.what(note),
            severity="warning",
            ranks=shared.ranks,
            model=shared.process.names.engine_model(note.engine),
            sites=[Site.of("the engine steps the scheduler here, so keep this", shared.process.names.site(note.site))],
            evidence=[f"The scheduler's own count goes up by {known.pace(note)} with each update."],
            fix=known.FIX,
        )


CAUSE = Cause("schedule-stepped-twice", __doc__, law=Law.AS_ASKED, survey=survey, evidence="own")
