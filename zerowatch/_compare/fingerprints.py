"""Where two rehearsals of one job first compute something else, such as on two releases."""

from __future__ import annotations

from zerowatch._format.fingerprints import Moment
from zerowatch._known.differences import Gap, all_gaps
from zerowatch._read.run import Run


def compare_fingerprints(run: Run, other: Run) -> tuple[Moment, Gap] | None:
    gaps = all_gaps(
        {"base": run.fingerprints.get("base", {}), "unsharded": other.fingerprints.get("base", {})}, "unsharded"
    )
    return next(((moment, gap) for moment, gap in gaps if gap.is_beyond_tolerance), None)
