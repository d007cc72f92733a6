"""Reads a series into columns. A row that is not whole is left out."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from zerowatch._format.series import ABSENT, CHECK, Series
from zerowatch._read.files import Folder, read_bytes

Column = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]


@dataclass(frozen=True)
class Rows:
    """Oldest first."""

    fields: tuple[str, ...]
    values: Column

    def __len__(self) -> int:
        return len(self.values)

    def _raw(self, field: str) -> Column:
        return self.values[:, self.fields.index(field)]

    def __getitem__(self, field: str) -> Column:
        """NaN where the value is absent."""
        return np.where(self.has(field), self._raw(field), np.nan)

    def has(self, field: str) -> Mask:
        return np.asarray(self._raw(field) != ABSENT)

    def where(self, mask: Mask) -> Rows:
        return Rows(self.fields, self.values[mask])

    def last(self, count: int) -> Rows:
        return Rows(self.fields, self.values[-count:])


def read_series(folder: Folder, series: Series[Any]) -> Rows:
    data = read_bytes(folder, series.file, series.file_bytes)
    size = series.row_bytes
    count = len(data) // size
    width = size // 8
    values = np.frombuffer(data, "<f8", count * width).reshape(count, width)
    checks = values.view("<u8")[:, -1]
    written = np.flatnonzero(values[:, 0] >= 1)
    sums = [zlib.crc32(data[start : start + size - CHECK.size]) for start in (written * size).tolist()]
    whole = values[written[checks[written] == np.array(sums, np.uint64)]]
    _, distinct = np.unique(whole[:, 0], return_index=True)
    return Rows(series.fields, whole[distinct, 1:-1])
