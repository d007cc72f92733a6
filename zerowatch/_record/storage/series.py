"""Writes a series, in a fixed space however long the job runs."""

from __future__ import annotations

from pathlib import Path
from typing import Generic

from zerowatch._format.series import RECENT_ROWS, THINNED_ROWS, Series, Values
from zerowatch._record.storage.files import map_new_file


class SeriesFile(Generic[Values]):
    def __init__(self, folder: Path, series: Series[Values]) -> None:
        self._series = series
        self._map = map_new_file(folder / series.file, series.file_bytes)
        self._rows = 0
        self._stride = 1
        self._kept: list[int] = []  # the slots of the thinned rows, oldest first
        self._free = list(reversed(range(RECENT_ROWS, RECENT_ROWS + THINNED_ROWS)))

    def _write(self, slot: int, row: bytes) -> None:
        self._map[slot * len(row) : (slot + 1) * len(row)] = row

    def append(self, values: Values) -> None:
        position = self._rows
        self._rows = self._rows + 1
        row = self._series.encode(self._rows, values)
        self._write(position % RECENT_ROWS, row)
        if not self._free:  # give up every other thinned row, and keep half as many from now on
            self._kept, self._free = self._kept[::2], self._kept[1::2]
            self._stride *= 2
        if position % self._stride == 0:
            self._kept.append(self._free.pop())
            self._write(self._kept[-1], row)
