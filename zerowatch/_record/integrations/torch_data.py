"""A DataLoader's batches: the wait for each, its rows, and the end, which proves that a rank ran out of them."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from zerowatch._format import notes
from zerowatch._format.parts import DataKind
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import around, hide_own_frame
from zerowatch._record.tracking.attached import Attached
from zerowatch._record.tracking.batches import Epoch
from zerowatch._record.tracking.context import Context


@dataclass
class _Iterator:
    epoch: Epoch | None = None  # None where its batches are not the ones that this rank trains on
    sent: dict[int, Any] = field(default_factory=dict)  # what the sampler gave, by the number of the workers' task


def _rows(index: Any) -> list[int] | None:
    """A sampler may give anything that its dataset understands."""
    given = index if type(index) in (list, tuple) else [index]
    if all(type(row) is int for row in given):
        return list(given)
    return [int(row) for row in given] if all(issubclass(type(row), numbers.Integral) for row in given) else None


def _is_main_thread() -> bool:
    """The training does not wait for a thread's loader, nor take its batches in step with it."""
    return threading.current_thread() is threading.main_thread()


class Loaders:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._iterators: Attached[_Iterator] = Attached()
        self._prepared: Attached[Epoch] = Attached()  # by accelerate's loader
        self._about_to_start: tuple[int, Epoch | None] | None = None  # with the id of its dataset

    def _new_epoch(self, dataset: Any) -> Epoch:
        context = self._context
        data: DataKind = "dataset"
        if "evaluate" in context.phases.open_names():
            data = "evaluation"
        elif context.loop.trainer_data and context.loop.trainer_data[0] == id(dataset):
            return Epoch(context.loop.trainer_data[1], is_trainers=True)
        elif not context.loop.has_trainer:
            events.data_seen.emit(dataset)
        return Epoch(data)

    def _state_of(self, iterator: Any) -> _Iterator:
        return self._iterators.get(iterator) or self._iterators.put(iterator, _Iterator())

    def on_index(self, index: Any, iterator: Any) -> None:
        sent = self._state_of(iterator).sent
        task = vars(iterator).get("_send_idx", 0)
        if not task:
            sent.clear()
        sent[task] = index

    def _start(self, iterator: Any) -> None:
        context = self._context
        attributes = vars(iterator)
        if context.clock.part == "other":
            note = notes.DataStart(site=context.sites.here(), workers=attributes.get("_num_workers"))
            context.recorder.note(note, pin=note.site)
        dataset = attributes.get("_dataset")
        prepared = self._about_to_start
        self._about_to_start = None
        epoch = prepared[1] if prepared and prepared[0] == id(dataset) else self._new_epoch(dataset)
        self._state_of(iterator).epoch = epoch if attributes.get("_in_order", True) else None

    def begin(self, iterator: Any) -> str | None:
        """Returns the part of the step to go back to."""
        context = self._context
        context.recorder.progress += 1
        if not _is_main_thread():
            return None
        if not getattr(iterator, "_num_yielded", 1):
            self._start(iterator)
        outer = context.clock.begin("data")
        if outer and context.footprint.traced_steps:
            context.footprint.read(outer, context.sites.here())
        return outer

    def _follow_rows(self, iterator: Any, raised: type[BaseException] | None) -> None:
        state = self._state_of(iterator)
        index = state.sent.pop(vars(iterator).get("_rcvd_idx", 1) - 1, state)
        if state.epoch is None or not _is_main_thread() or self._context.loop.is_model_parallel:
            return
        if raised is StopIteration:
            self._context.batches.draw(state.epoch, None, has_ended=True)
        elif raised is None:
            self._context.batches.draw(state.epoch, _rows(index))
        elif index is not state and issubclass(raised, Exception):  # else the sampler raised, or a worker died
            self._context.batches.fail_to_draw(state.epoch, _rows(index))

    def end(self, iterator: Any, outer: str | None, raised: type[BaseException] | None) -> None:
        context = self._context
        if raised is StopIteration:
            context.recorder.note(notes.DataEnd(batches=getattr(iterator, "_num_yielded", None)))
        self._follow_rows(iterator, raised)
        if outer:
            if context.footprint.traced_steps:
                context.footprint.read("data", context.sites.here())
            context.clock.switch(outer)

    def begin_prepared(self, loader: Any) -> None:
        """One of accelerate's loaders is about to start the DataLoader inside it."""
        kinds = {kind.__name__ for kind in type(loader).__mro__}
        inner = vars(vars(loader).get("base_dataloader", loader))
        dataset = inner.get("dataset")
        epoch = self._prepared.put(loader, self._new_epoch(dataset))
        epoch.looks_ahead = "SkipDataLoader" not in kinds
        epoch.skipped = vars(loader).get("skip_batches", 0)
        epoch.drawn = getattr(inner.get("batch_sampler"), "__dict__", {}).get("skip_batches", 0)  # it never draws these
        # A dispatcher's first rank draws for all, and cuts the batches anew.
        self._about_to_start = id(dataset), None if "DataLoaderDispatcher" in kinds else epoch

    def end_prepared(self, loader: Any) -> None:
        self._context.batches.end(self._prepared.get(loader))

    def on_dispatch(self, fetched: Any, loader: Any, *_: Any) -> None:
        epoch = self._prepared.get(loader)
        if epoch and _is_main_thread() and not self._context.loop.is_model_parallel:
            self._context.batches.draw(epoch, None, has_ended=fetched[1][0] is None)


probe = Probe("data", Loaders)


def _observe(original: Any) -> Callable[..., Any]:
    def next_batch(iterator: Any) -> Any:
        outer = probe.run(Loaders.begin, iterator)
        raised = None
        try:
            return original(iterator)
        except BaseException as error:
            hide_own_frame(error)
            raised = type(error)
            raise
        finally:
            probe.run(Loaders.end, iterator, outer, raised)

    return next_batch


@probe.on_import("torch.utils.data.dataloader")
def _attach(module: Any) -> None:
    probe.replace(module._BaseDataLoaderIter, "__next__", _observe)
    probe.watch_result(module._BaseDataLoaderIter, "_next_index", Loaders.on_index)


@probe.on_import("accelerate.data_loader")
def _attach_accelerate(module: Any) -> None:
    def before(action: Callable[[Loaders, Any], None]) -> Callable[[Any], Callable[..., Any]]:
        return lambda original: around(original, lambda loader: probe.run(action, loader))

    probe.replace(module.DataLoaderStateMixin, "begin", before(Loaders.begin_prepared))
    probe.replace(module.DataLoaderStateMixin, "end", before(Loaders.end_prepared))
    probe.watch_result(module.DataLoaderDispatcher, "_fetch_batches", Loaders.on_dispatch)
