"""A few real rows stand for a dataset, which keeps its length: the real schedule depends on that."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from zerowatch._overrides import models
from zerowatch._overrides.trial import on_import, override, own_work, report

_LONG_DATASET = 1000
_SAMPLE = 64
_SURVEYED = 1000
_MOST_LOGITS = 64_000_000  # in a row, so that a rank needs about a gigabyte for them
_BYTES_PER_TOKEN = 4
_filters: list[Any] = []  # that are going through a whole dataset


def most_tokens() -> int:
    return _MOST_LOGITS // max(models.vocabularies, default=32_000)


def _measure(dataset: Any, number: int) -> tuple[int, tuple[bool, ...]]:
    """A row's length in tokens, roughly, and which of its columns are empty. No image is decoded for this."""
    row = dataset[number]
    tokens = max((len(row[name][0].values or ()) for name in row.column_names if name.endswith("input_ids")), default=0)
    cells = [column[0] for column in row.columns]
    text = [column for column in row.columns if "bytes" not in str(column.type)]
    is_empty = tuple(not cell.is_valid or (hasattr(cell, "values") and not len(cell.values)) for cell in cells)
    return tokens or sum(column.nbytes for column in text) // _BYTES_PER_TOKEN, is_empty


@own_work("choosing rows")
def choose(dataset: Any, count: int) -> list[int]:
    """Row numbers, first the longest that fits, the shortest, and one for each set of empty columns."""
    distinct = min(len(dataset), dataset.data.num_rows)
    table = dataset.with_format("arrow")
    numbers = range(0, distinct, max(1, distinct // _SURVEYED))
    measures = {number: _measure(table, number) for number in numbers}
    by_length = sorted(numbers, key=lambda number: measures[number][0])
    fitting = [number for number in by_length if measures[number][0] <= most_tokens()]
    if len(fitting) < len(by_length):
        report("skipped", f"rows of more than about {most_tokens():,} tokens, where shorter ones were to be had")
    fitting = fitting if len(fitting) >= count else by_length[:count]
    kinds = {measures[number][1]: number for number in reversed(by_length)}
    chosen = dict.fromkeys(
        [fitting[-1], fitting[0], *kinds.values(), *sorted(fitting)[:: max(1, len(fitting) // count)]]
    )
    return list(itertools.islice(itertools.cycle(chosen), count))


def cut(dataset: Any, count: int) -> Any:
    if isinstance(dataset, dict):
        return type(dataset)({name: cut(part, count) for name, part in dataset.items()})
    if hasattr(dataset, "column_names") and hasattr(dataset, "select"):
        return dataset.select(choose(dataset, count)) if len(dataset) else dataset
    if hasattr(dataset, "__len__"):
        return _FirstRows(dataset, count) if len(dataset) else dataset
    return dataset.take(count) if hasattr(dataset, "take") else dataset


class _FirstRows:
    def __init__(self, dataset: Any, count: int) -> None:
        self._dataset = dataset
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Any:
        return self._dataset[range(self._count)[number] % len(self._dataset)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)


def _on_a_sample(original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    is_only_a_copy = (args[0] if args else kwargs.get("function")) is None  # as add_column makes, and relies on
    if len(dataset) <= _LONG_DATASET or is_only_a_copy or kwargs.get("cache_file_name") or _filters:
        return _on_all_rows(original, dataset, *args, **kwargs)
    is_filter = original.__name__ == "filter"
    count = _LONG_DATASET if is_filter else _SAMPLE
    sample = dataset.select(choose(dataset, count))
    done = original(sample, *args, **{**kwargs, "num_proc": None, "keep_in_memory": True})
    if not len(done):
        return _on_all_rows(original, dataset, *args, **kwargs)
    if is_filter or len(done) != count:
        report("skipped", "the exact number of rows, since a filter or packing may change it", changes_sizes=True)
    length = round(len(dataset) * len(done) / count)
    repeats = sys.modules["numpy"].arange(length) % len(done)
    return done.flatten_indices(keep_in_memory=True).select(repeats, keep_in_memory=True)


def _on_all_rows(original: Any, *args: Any, **kwargs: Any) -> Any:
    _filters.append(original)  # `filter` calls `map`, and needs its every row
    try:
        return original(*args, **kwargs)
    finally:
        _filters.pop()


@on_import("datasets.arrow_dataset")
def _datasets(module: Any) -> None:
    override(module.Dataset, "map")(_on_a_sample)
    override(module.Dataset, "filter")(_on_a_sample)
