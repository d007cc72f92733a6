"""Shortens a loop that the user wrote. Its accumulation stays, because the script's own code counts by it."""

from __future__ import annotations

import itertools
import math
import os
import sys
from typing import Any

from zerowatch._format.rehearsal import RANKS
from zerowatch._overrides import models
from zerowatch._overrides.trial import current, give_up, on_import, override, reached, report

_MOST_STEPS = 64
_accumulations = [1]


class _Batches:
    """The first few of a DataLoader's own iterator."""

    def __init__(self, iterator: Any, count: int) -> None:
        self._iterator = iterator
        self._batches = itertools.islice(iterator, count)

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._batches)
        except StopIteration:
            reached("epoch")
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)


@on_import("torch.utils.data.dataloader")
def _loaders(module: Any) -> None:
    @override(module.DataLoader, "__iter__")
    def _(original: Any, loader: Any) -> Any:
        if current().has_trainer or isinstance(loader.dataset, module.IterableDataset):
            return original(loader)
        accumulation = _accumulations[-1]
        real = math.ceil(len(loader) * RANKS / current().real_ranks)
        count = max(2, 8 // accumulation) * accumulation + real % accumulation
        # A short loader is left whole: its ranks may differ in length, and that is a fault to find.
        return original(loader) if len(loader) <= 2 * count else _Batches(original(loader), count)


@on_import("deepspeed.runtime.engine")
def _engines(module: Any) -> None:
    steps = itertools.count(1)

    @override(module.DeepSpeedEngine, "__init__")
    def _(original: Any, engine: Any, *args: Any, **kwargs: Any) -> None:
        original(engine, *args, **kwargs)
        _accumulations.append(engine.gradient_accumulation_steps())

    @override(module.DeepSpeedEngine, "step")
    def _(original: Any, engine: Any, *args: Any, **kwargs: Any) -> Any:
        before = engine.global_steps
        result = original(engine, *args, **kwargs)
        if engine.global_steps > before and not current().has_trainer:
            reached("steps")
            if next(steps) == _MOST_STEPS:
                report(
                    "skipped",
                    f"whatever the script does after {_MOST_STEPS} steps, where its loop was stopped",
                    ends=True,
                )
                sys.exit(0)
        return result

    @override(module.DeepSpeedEngine, "load_checkpoint")
    def _(original: Any, engine: Any, load_dir: Any, *args: Any, **kwargs: Any) -> Any:
        trial = current()
        is_older = os.path.isdir(load_dir) and os.stat(load_dir).st_mtime < trial.began and not trial.resume_from
        if is_older and (models.widths or trial.condition):
            give_up(f"the script loads the checkpoint {load_dir}, which is of another run, and may not fit this one")
        return original(engine, load_dir, *args, **kwargs)

    @override(module.DeepSpeedEngine, "save_checkpoint")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not current().has_trainer:
            reached("checkpoint")
        return result
