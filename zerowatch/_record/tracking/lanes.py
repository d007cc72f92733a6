"""How far this rank has got in each process group."""

from __future__ import annotations

from collections import defaultdict

from zerowatch._format import layout, tables
from zerowatch._format.parts import Issued, LanePosition
from zerowatch._record.storage.recorder import Recorder

_MOST_EVENTS, _MOST_LATEST = 4096, 256  # further than a host runs ahead of its GPU
# A group with a backend for each device, such as "cpu:gloo,cuda:nccl", has an order for each.
_ORDERED_BACKENDS = ("gloo", "nccl", "cpu:gloo", "cuda:nccl")


class Lanes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.groups: dict[str, tables.Group] = {}
        self.calls: dict[int, tuple[str, str, str | None]] = {}  # by number: its lane, operation and dtype
        self.is_renumbered = False  # a default group was made in which this process has another rank

    @property
    def is_comparable(self) -> bool:
        """Whether the counts can be set against other ranks'."""
        return not (self.is_renumbered or self._recorder.tracer.has_collective_raised)

    def may_wait_elsewhere(self) -> bool:
        """Whether the latest collective is in no lane, as a `recv` or a weight sync with another job."""
        end = self._recorder.events
        events = map(layout.split_code, reversed(self._recorder.history.codes(max(0, end - _MOST_EVENTS), end)))
        return next((index not in self.calls for kind, index, _ in events if kind == layout.COLLECTIVE), False)

    @property
    def is_asynchronous(self) -> bool:
        return any("ccl" in group.backend for group in list(self.groups.values()))

    def positions(self) -> dict[str, LanePosition]:
        """Right only if no event is made meanwhile."""
        history = self._recorder.history
        end = self._recorder.events
        counts = history.lane_counts()
        latest = defaultdict(list)
        first = max(0, min(history.events_cut, end - _MOST_EVENTS))
        for position, code in enumerate(history.codes(first, end), first):
            kind, index, size = layout.split_code(code)
            if kind == layout.COLLECTIVE and index in self.calls:
                lane, operation, dtype = self.calls[index]
                if self.groups[lane].backend in _ORDERED_BACKENDS:
                    latest[lane].append(Issued(operation, dtype, size))
                if position >= history.events_cut:
                    counts[lane] = counts.get(lane, 0) + 1
        return {
            lane: LanePosition(ranks=group.ranks, count=counts.get(lane, 0), latest=latest[lane][-_MOST_LATEST:])
            for lane, group in list(self.groups.items())
        }
