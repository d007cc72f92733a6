"""The wait for a DataLoader's batches, and its end: the proof that a rank ran out of them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks.probe import stateless_probe
from zerowatch._record.hooks.wrapping import hide_own_frame
from zerowatch._record.tracking.context import Context

probe = stateless_probe("data")


def _note_end(context: Context, iterator: Any) -> None:
    context.recorder.note(notes.DataEnd(batches=getattr(iterator, "_num_yielded", None)))


def _begin(context: Context, iterator: Any) -> str | None:
    """Returns the part of the step to go back to."""
    context.recorder.progress += 1
    if threading.current_thread() is not threading.main_thread():  # the training does not wait for a thread's loader
        return None
    if not getattr(iterator, "_num_yielded", 1) and context.clock.part == "other":
        note = notes.DataStart(site=context.sites.here(), workers=getattr(iterator, "_num_workers", None))
        context.recorder.note(note, pin=note.site)
    outer = context.clock.begin("data")
    if outer and context.footprint.traced_steps:
        context.footprint.read(outer, context.sites.here())
    return outer


def _end(context: Context, outer: str) -> None:
    if context.footprint.traced_steps:
        context.footprint.read("data", context.sites.here())
    context.clock.switch(outer)


def _observe(original: Any) -> Callable[..., Any]:
    def next_batch(iterator: Any) -> Any:
        outer = probe.run(_begin, iterator)
        try:
            return original(iterator)
        except BaseException as error:
            hide_own_frame(error)
            if isinstance(error, StopIteration):
                probe.run(_note_end, iterator)
            raise
        finally:
            if outer:
                probe.run(_end, outer)

    return next_batch


@probe.on_import("torch.utils.data.dataloader")
def _attach(module: Any) -> None:
    probe.replace(module._BaseDataLoaderIter, "__next__", _observe)
