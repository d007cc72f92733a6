"""This release of a library gives wrong results with no error.

The job's versions, settings and trace meet the condition of a bug that is known upstream. The bugs were read from
upstream history and source, so the finding is `likely`. [My job does not learn](../learning.md#bugs-in-a-release)
lists them.

**Fix.** Upgrade to the release that the finding names, or change the setting.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.silent_bugs import Setup, bugs_met


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    engine = job.latest.get(notes.Engine)
    if not isinstance(note, notes.Engine | notes.Trainer | notes.StaleGradient | notes.OptimizerLoaded):
        return None
    if not isinstance(engine, notes.Engine) or engine.stage != 3 or not engine.trains:
        return None
    for bug in bugs_met(Setup.of(engine, job.latest), job.versions):
        if bug.severity == "warning":
            return EarlyWarning(note, bug.what, bug.fix(job.versions), stops_strict_job=False)
    return None


CAUSE = Cause("silent-upstream-bug", __doc__, foresee=foresee)
