"""The end of a DataLoader: the proof that a rank ran out of batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from zerowatch._probes.probe import Probe
from zerowatch._probes.watch import Watch
from zerowatch._wrapping import hide_own_frame

probe = Probe("data")


def _note_end(watch: Watch, iterator: Any) -> None:
    watch.recorder.note("data-end", {"batches": getattr(iterator, "_num_yielded", None)})


def _observe(original: Any) -> Callable[..., Any]:
    def next_batch(iterator: Any) -> Any:
        if probe.watch is not None:
            probe.watch.recorder.progress += 1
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
