"""Where the job is inside a pass. What every module's wrapper needs of that is in the tracer."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from zerowatch._format.parts import PassStart


@dataclass(slots=True)
class Passes:
    next_site: int = 0  # of the engine's forward, until the pass that it starts has taken it
    latest: PassStart | None = None
    # Of the gather that DeepSpeed is about to issue: each parameter, with the size of this rank's part.
    shares: deque[tuple[int, int]] = field(default_factory=deque)
