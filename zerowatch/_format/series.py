"""Files with one row of numbers for each step: the latest steps, and a thinned choice of all the earlier ones."""

from __future__ import annotations

import struct
import zlib
from typing import Any, Generic, NamedTuple, TypeVar

RECENT_ROWS = 2048
THINNED_ROWS = 1024
ABSENT = -1.25e308  # in the place of None. NaN cannot stand for it, since a loss can be NaN
CHECK = struct.Struct("<Q")  # the CRC-32 of the rest of the row, which it follows

Values = TypeVar("Values", bound=tuple[Any, ...])


class Series(Generic[Values]):
    """A row is its number (from 1), its values and its check, in eight bytes each. A released one gets no new field."""

    def __init__(self, file: str, fields: type[Values]) -> None:
        self.file = file
        self.fields: tuple[str, ...] = vars(fields)["_fields"]
        self._body = struct.Struct(f"<{1 + len(self.fields)}d")
        self.row_bytes = self._body.size + CHECK.size
        self.file_bytes = (RECENT_ROWS + THINNED_ROWS) * self.row_bytes

    def encode(self, number: int, values: Values) -> bytes:
        body = self._body.pack(number, *[ABSENT if value is None else value for value in values])
        return body + CHECK.pack(zlib.crc32(body))


class CurvePoint(NamedTuple):
    """One optimizer step of one engine."""

    step: int
    engine: int
    time: float
    loss: float | None  # this rank's, over the step's micro-batches
    grad_norm: float | None  # of all ranks, before clipping
    learning_rate: float | None  # the highest of the groups
    loss_scale: float | None
    skipped: bool
    tokens: int | None  # this rank's labels that count toward the loss
    batch_hash: int | None  # of the step's first micro-batch


class StepUsage(NamedTuple):
    """Where one step's time went, in seconds, and the memory in use after it."""

    step: int
    time: float
    is_device_clock: bool
    is_whole: bool  # False for what followed the last step
    data: float
    forward: float
    backward: float
    optimizer: float
    generation: float
    evaluation: float
    saving: float
    other: float  # the script's own code
    # Waits. Where one was not measured, it is inside the part in which it happened.
    weights: float | None
    reducing: float | None
    collectives: float | None  # the script's and the trainer's own
    # Waits that are counted inside generation; and inside evaluation and saving:
    generation_waiting: float | None
    pause_waiting: float | None
    host_bytes: int | None  # resident, less what files and other processes share
    device_bytes: int | None
    reserved_bytes: int | None
    allocator_retries: int | None  # so far


WORK = ("data", "forward", "backward", "optimizer", "generation", "evaluation", "saving", "other")
WAITS = ("weights", "reducing", "collectives")
USAGE = Series("usage.ring", StepUsage)
CURVES = Series("curves.ring", CurvePoint)
ALL_SERIES: tuple[Series[Any], ...] = (CURVES, USAGE)
