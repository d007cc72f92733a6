"""The end of a DataLoader: the proof that a rank ran out of batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks.probe import stateless_probe
from zerowatch._record.hooks.wrapping import hide_own_frame
from zerowatch._record.tracking.context import Context

probe = stateless_probe("data")


def _note_end(context: Context, iterator: Any) -> None:
    context.recorder.note(notes.DataEnd(batches=getattr(iterator, "_num_yielded", None)))


def _observe(original: Any) -> Callable[..., Any]:
    def next_batch(iterator: Any) -> Any:
        if probe.state is not None:
            probe.state.recorder.progress += 1
        try:
            return original(iterator)
        except BaseException as error:
            hide_own_frame(error)
            if isinstance(error, StopIteration):
                probe.run(_note_end, iterator)
            raise

    return next_batch


@probe.on_import("torch.utils.data.dataloader")
def _attach(module: Any) -> None:
    probe.replace(module._BaseDataLoaderIter, "__next__", _observe)
