"""Turns a process's numbers into the names that its user knows."""

from __future__ import annotations

import bisect
import functools
import re
from dataclasses import dataclass

from zerowatch._format import notes, tables
from zerowatch._format.parts import CallSite
from zerowatch._read.records import Records

ROOT = "(root)"
NO_SITE = CallSite(frames=[], through=[])


@dataclass(frozen=True)
class Module:
    name: str  # "" for the root, as in `named_modules()`
    kind: str
    model: int | None

    def __str__(self) -> str:
        return self.name or (ROOT if self.model is not None else "an unrecorded module")


@dataclass(frozen=True)
class Tensor:
    name: str
    module: str
    model: int
    kind: str  # parameter, buffer or attribute
    shape: list[int] | None
    dtype: str
    number: int | None  # DeepSpeed's id, for a partitioned parameter
    trainable: bool
    persistent: bool


def bits_of(dtype: str) -> int:
    digits = re.search(r"\d+", dtype)
    return int(digits[0]) if digits else 8  # bool


def tensors_of(table: tables.Model) -> list[Tensor]:
    tensors = []
    for entry in table.state:
        module = table.modules[entry.position].name
        tensor = Tensor(
            name=f"{module}.{entry.name}" if module else entry.name,
            module=module,
            model=table.id,
            kind=entry.kind,
            shape=entry.shape,
            dtype=entry.dtype,
            number=entry.deepspeed_id,
            trainable=entry.trainable,
            persistent=entry.persistent,
        )
        tensors.append(tensor)
    return tensors


class Names:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.model_tables = sorted(records.rows(tables.Model), key=lambda table: table.first)
        self._firsts = [table.first for table in self.model_tables]

    def module(self, index: int | None) -> Module:
        place = bisect.bisect_right(self._firsts, index or 0) - 1
        if index and place >= 0 and index - self._firsts[place] < len(self.model_tables[place].modules):
            table = self.model_tables[place]
            name, kind = table.modules[index - table.first]
            return Module(name, kind, table.id)
        return Module("", "", None)

    @functools.cached_property
    def _parameters(self) -> dict[int, list[Tensor]]:
        found: dict[int, dict[str, Tensor]] = {}
        for table in reversed(self.model_tables):
            for tensor in tensors_of(table):
                if tensor.number is not None:
                    found.setdefault(tensor.number, {}).setdefault(tensor.name, tensor)
        return {number: list(by_name.values()) for number, by_name in found.items()}

    def parameter(self, number: int | None) -> list[Tensor]:
        """A tied weight has several names, and one outside every engine has none."""
        return [] if number is None else self._parameters.get(number, [])

    def placed(self, table: tables.Model) -> list[tuple[Tensor, str | None]]:
        """A model's tensors, each with its device at set-up."""
        where = self._records.table(tables.Placement).get(table.first)
        if where is None:
            return [(tensor, None) for tensor in tensors_of(table)]
        return [(tensor, where.others.get(str(row), where.device)) for row, tensor in enumerate(tensors_of(table))]

    def parameter_name(self, number: int) -> str:
        return next((tensor.name for tensor in self.parameter(number)), f"parameter {number}")

    def model(self, number: int | None) -> str | None:
        """Such as "Qwen2ForCausalLM (reference)"."""
        table = next((table for table in self.model_tables if table.id == number), None)
        if table is None:
            return None
        role = next((note.role for note in self._records.pinned(notes.Role) if note.model == number), None)
        if role is None and len({table.id for table in self.model_tables}) > 1:
            role = f"model {number}"
        class_name = table.modules[0].class_
        return f"{class_name} ({role})" if role else class_name

    def engine(self, number: int | None) -> notes.Engine | None:
        return next((note for note in self._records.pinned(notes.Engine) if note.engine == number), None)

    def engine_model(self, number: int | None) -> str | None:
        engine = self.engine(number)
        return self.model(engine.model) if engine else None

    def engine_site(self, number: int | None) -> CallSite:
        engine = self.engine(number)
        return self.site(engine.site) if engine else NO_SITE

    def site(self, number: int | None) -> CallSite:
        return self._records.table(tables.Site).get(number or 0) or NO_SITE

    def phase_names(self) -> set[str]:
        """Of all that the rank ever entered."""
        return {phase.name for phase in self._records.rows(tables.Phase)}

    def phase(self, number: int) -> tables.Phase:
        known = self._records.table(tables.Phase).get(number)
        return known or tables.Phase(id=number, name="unrecorded", site=0, grad=None, engine=None)


def expand(ranges: list[list[int]]) -> list[int]:
    return [number for first, count in ranges for number in range(first, first + count)]
