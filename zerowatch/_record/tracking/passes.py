"""Where the job is inside a pass. The hooks of modules, gathers and collectives hand this to each other."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from zerowatch._format.parts import PassStart


@dataclass(slots=True)
class Passes:
    depth: int = 0  # modules whose forward is running
    next_site: int = 0  # of the engine's forward, until the pass that it starts has taken it
    latest: PassStart | None = None


@dataclass(slots=True)
class Fetch:
    """The gather that DeepSpeed is about to issue."""

    thread: int = 0  # the one that is inside DeepSpeed's hook before a module
    parameters: tuple[int, ...] | None = None
    shares: deque[tuple[int, int]] = field(default_factory=deque)  # each parameter with the size of this rank's part
