"""Every rank was told to stop from outside.

A time limit, a preemption, `scancel` and Ctrl-C all reach every rank, directly or through the launcher. The
tracebacks that follow are not faults. If the job was already hanging when it was cancelled, that is reported first.

**Fix.** Nothing in the job. Resume from the last checkpoint.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

FIX_THE_FAULT_FIRST = "fix the error above before you start it again: more time would not have helped"
RESUME = "resume from the last checkpoint; if a time limit did it, ask for more time"


CAUSE = Cause("job-cancelled", __doc__)
