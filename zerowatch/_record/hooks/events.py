"""What happens in a job, for whichever probes care. The one that emits an event does not know them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from zerowatch._record.hooks.probe import Probe

P = ParamSpec("P")
S = TypeVar("S")
Inputs = list[tuple[int | str, Any]]


class Event(Generic[P]):
    def __init__(self) -> None:
        self._subscribers: list[tuple[Probe[Any], Callable[..., object]]] = []

    def subscribe(self, probe: Probe[S], action: Callable[Concatenate[S, P], object]) -> None:
        self._subscribers.append((probe, action))

    def emit(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for probe, action in self._subscribers:
            probe.run(action, *args, **kwargs)


building_engine: Event[[Any]] = Event()  # the model
engine_built: Event[[int, int, Any]] = Event()  # its number, the site, the engine
forward: Event[[int, int, Any, Inputs]] = Event()  # likewise, and what it was given
forward_ended: Event[[]] = Event()
backward: Event[[int, int, Any, float]] = Event()  # the engine's number, the site, the loss, its weight in the step
before_step: Event[[int, Any]] = Event()  # the engine's number, the engine
after_step: Event[[Any, bool]] = Event()  # the engine, whether it skipped the step
gather_opened: Event[[list[Any], int | None]] = Event()  # the weights, the modifier_rank
train_called: Event[[Any]] = Event()  # the trainer
data_seen: Event[[Any]] = Event()  # a dataset that a loop of the script's begins to read
exception_seen: Event[[]] = Event()  # just before it is noted, if that is done thoroughly
