"""The row that a reward function or a collator had got to when it raised. Values are compared by identity alone."""

from __future__ import annotations

import re
from types import CodeType
from typing import Any

from zerowatch._record.tracking.sources import blocks_around, source_line

_REORDERING = frozenset({"sort", "sorted", "argsort", "shuffle", "sample", "reverse", "reversed"})
_TARGETS = re.compile(r"\bfor\s+([\w\s,()]+?)\s+in\b")


def _loop_values(file: str, line: int, variables: dict[str, Any]) -> list[Any]:
    """Of the loops that have not ended. Any other variable may be left over from one that has."""
    lines = [line, *(block.first for block in blocks_around(file, line) if block.kind == "loop")]
    targets = " ".join(target for number in lines for target in _TARGETS.findall(source_line(file, number)))
    return [variables[name] for name in re.findall(r"\w+", targets) if name in variables]


def _columns(variables: dict[str, Any], length: int) -> list[list[Any]]:
    """Lists with an item for each example. TRL passes the dataset's other columns as keyword arguments."""
    values = list(variables.values())
    values += [inner for value in values if type(value) is dict for inner in list(value.values())[:64]]
    return [value for value in values if type(value) is list and len(value) == length]


def rows_in_loop(frames: list[tuple[CodeType, int, dict[str, Any]]], order: list[int]) -> list[int]:
    """`order` has the row of each example of the batch. Empty if the loops single out none."""
    if any(not _REORDERING.isdisjoint(code.co_names) for code, _, _ in frames):
        return []
    columns = [column for _, _, variables in frames for column in _columns(variables, len(order))]
    places = set(range(len(order)))
    for code, line, variables in frames:
        for value in _loop_values(code.co_filename, line, variables):
            same = {place for column in columns for place, item in enumerate(column) if item is value}
            if same and type(value) is not int:  # a small number is the same object as a loop's counter
                places &= same
    rows = list(dict.fromkeys(order[place] for place in sorted(places)))
    return rows if len(rows) < len(set(order)) else []
