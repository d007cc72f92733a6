"""Findings, in their JSON form, as the rows of a W&B Table. A live rank and `zerowatch upload` both send it."""

from __future__ import annotations

import os
from typing import Any

COLUMNS = ("severity", "cause", "symptom", "confidence", "ranks", "step", "line", "summary", "fix")


def table_rows(findings: list[dict[str, Any]]) -> list[list[object]]:
    rows = []
    for finding in findings:
        lines = (
            f"{os.path.basename(frame['file'])}:{frame['line']}"
            for site in finding["sites"]
            for frame in site["frames"]
        )
        cells = {**finding, "ranks": ",".join(map(str, finding["ranks"])), "line": next(lines, None)}
        rows.append([cells[column] for column in COLUMNS])
    return rows
