"""Turns a process's numbers into the names that its user knows."""

from __future__ import annotations

import bisect
import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from zerowatch._recording.format import Facts

if TYPE_CHECKING:
    from zerowatch._recording.process import Process

ROOT = "(root)"
NO_SITE: Facts = {"frames": [], "through": []}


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


def tensors_of(table: Facts) -> list[Tensor]:
    tensors = []
    for position, name, *rest in table["state"]:
        module = table["modules"][position][0]
        tensors.append(Tensor(f"{module}.{name}" if module else name, module, table["id"], *rest))
    return tensors


class Names:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.model_tables = sorted(process.rows("model"), key=lambda table: table["first"])
        self._firsts = [table["first"] for table in self.model_tables]

    def module(self, index: int | None) -> Module:
        place = bisect.bisect_right(self._firsts, index or 0) - 1
        if index and place >= 0 and index - self._firsts[place] < len(self.model_tables[place]["modules"]):
            table = self.model_tables[place]
            name, kind = table["modules"][index - table["first"]]
            return Module(name, kind, table["id"])
        return Module("", "", None)

    @functools.cached_property
    def _parameters(self) -> dict[int, list[Tensor]]:
        found: dict[int, dict[str, Tensor]] = {}
        for table in reversed(self.model_tables):
            for tensor in tensors_of(table):
                if tensor.number is not None:
                    found.setdefault(tensor.number, {}).setdefault(tensor.name, tensor)
        return {number: list(by_name.values()) for number, by_name in found.items()}

    def parameter(self, number: int) -> list[Tensor]:
        """A tied weight has several names, and one outside every engine has none."""
        return self._parameters.get(number, [])

    def placed(self, table: Facts) -> list[tuple[Tensor, str | None]]:
        """A model's tensors, each with its device at set-up."""
        where = self._process.table("placement").get(table["first"], {})
        others, usual = where.get("others", {}), where.get("device")
        return [(tensor, others.get(str(row), usual)) for row, tensor in enumerate(tensors_of(table))]

    def parameter_name(self, number: int) -> str:
        return next((tensor.name for tensor in self.parameter(number)), f"parameter {number}")

    def model(self, number: int | None) -> str | None:
        """Such as "Qwen2ForCausalLM (reference)"."""
        table = next((table for table in self.model_tables if table["id"] == number), None)
        if table is None:
            return None
        role = next((note["role"] for note in self._process.pinned("role") if note["model"] == number), None)
        if role is None and len({table["id"] for table in self.model_tables}) > 1:
            role = f"model {number}"
        return f"{table['modules'][0][1]} ({role})" if role else str(table["modules"][0][1])

    def engine(self, number: int | None) -> Facts:
        return next((note for note in self._process.pinned("engine") if note["engine"] == number), {})

    def site(self, number: int | None) -> Facts:
        return self._process.table("site").get(number or 0, NO_SITE)

    def phase(self, number: int) -> Facts:
        unknown = {"id": number, "name": "unrecorded", "site": 0, "grad": None, "engine": None}
        return self._process.table("phase").get(number, unknown)


def expand(ranges: list[list[int]]) -> list[int]:
    return [number for first, count in ranges for number in range(first, first + count)]
