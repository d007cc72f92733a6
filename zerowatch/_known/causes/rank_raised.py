"""One rank raised an error of its own.

The others then report a closed connection or a timeout, and the launcher may name one of them as the root cause. If
the rank catches the error and skips the batch, it stays alive but falls out of step, and the job hangs instead.

**Fix.** Look at that rank's error alone. What differs between ranks is usually the batch, the host or the GPU. To
skip a bad batch, all ranks must skip it together.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause

DO_NOT_CATCH = "let the error end the job, or avoid it: one rank cannot leave a pass that the others are still in"


def compare_with_the_others(ranks: str) -> str:
    return f"start from the line above, and from what sets {ranks} apart: its batch, its host or its GPU"


CAUSE = Cause("rank-raised", __doc__, symptoms=("collective-timeout",))
