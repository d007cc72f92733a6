"""What compiled.c has, in Python. The twins of its shortcuts are the integrations' own wrappers."""

from __future__ import annotations

import mmap
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Ring:
    """Writes events. It calls `on_full` whenever `longest` of them have not been taken."""

    def __init__(self, memory: mmap.mmap, longest: int, on_full: Callable[[], None]) -> None:
        self.count = self.taken = 0
        # A view for each word: between DeepSpeed's own work the caches are cold, and then `struct` is slower.
        numbers, times, codes, checks = (memoryview(memory).cast("Q")[word::4] for word in range(4))
        self._codes = codes
        last_slot = len(numbers) - 1
        now = time.time_ns

        def emit(code: int) -> None:
            moment = now()  # first, because another thread can take over at a call, and at nothing below
            number = self.count = self.count + 1
            slot = number & last_slot
            numbers[slot] = number
            times[slot] = moment
            codes[slot] = code
            checks[slot] = number ^ code ^ moment
            if number - self.taken >= longest:
                on_full()

        self.emit = emit

    def take(self) -> tuple[int, int, int]:
        """Ends a piece. Returns where it begins and ends, and a key that is equal for pieces with equal codes."""
        first = self.taken
        end = self.count
        self.taken, start = end, (first + 1) % len(self._codes)
        piece = self._codes[start : start + end - first]
        return first, end, hash(piece.tobytes() + self._codes[: end - first - len(piece)].tobytes())


@dataclass(slots=True)
class Tracer:
    """What the wrappers of modules, gathers and collectives hand to each other."""

    ring: Ring | None = None  # from the first event on
    # The integrations' own tables:
    modules: dict[int, int] | None = None  # id(module) -> its part of an event's code
    roots: set[int] | None = None  # the codes of whole models
    lanes: dict[int, tuple[Any, str]] | None = None  # by id(process group)
    calls: dict[Any, int] | None = None
    depth: int = 0  # modules whose forward is running
    may_recompute: bool = False  # a backward has begun since this pass did. Until then torch need not be asked
    fetching_thread: int = 0  # the one that is inside DeepSpeed's hook before a module
    fetched: tuple[int, ...] | None = None  # the parameters of the gather that DeepSpeed is about to issue
    do_all_prefetch: bool = False  # every engine has a complete trace
    is_in_update: bool = False  # the innermost phase is backward, or the optimizer's step
    is_in_gather: bool = False
    counts_gradients: bool = False  # some weight has yet to get one, or may keep an old one
    has_collective_raised: bool = False  # it was counted, and may never have been sent
    timed_thread: int = 0  # whose waits for collectives are added up, until the clock takes them
    waited_for_weights: float = 0
    waited_otherwise: float = 0
    # While one of these is set, each module takes the long way:
    times_fetches: bool = False  # on a GPU, in this step
    is_watched: bool = False  # for weights that get no gradient

    def forget_modules(self) -> None:
        """To be called when `modules` or `roots` has changed. Only the compiled form keeps a copy."""
