"""This release of a library gives wrong results with no error."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.silent_bugs import Setup, bugs_met
from zerowatch._known.warning import EarlyWarning, LiveJob


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    engine = job.latest.get(notes.Engine)
    if not isinstance(note, notes.Engine | notes.Trainer | notes.StaleGradient | notes.OptimizerLoaded):
        return None
    if not isinstance(engine, notes.Engine) or engine.stage != 3 or not engine.trains:
        return None
    for bug in bugs_met(Setup.of(engine, job.latest), job.versions):
        if bug.severity == "warning":
            return EarlyWarning(note, bug.what, bug.fix(job.versions), stops_strict_job=False)
    return None
