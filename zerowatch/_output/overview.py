"""The ranks and versions that both kinds of report end with."""

from __future__ import annotations

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.wording import rank_spans, some
from zerowatch._output.status import COLUMNS, rank_rows
from zerowatch._version import VERSION

_COMPARED = ("state", "step", "phase", "module", "last collective")


def rank_table(analysis: Analysis) -> list[list[str]]:
    """A heading, then a row for each group of ranks that stand at the same place."""
    groups: dict[tuple[str, ...], list[dict[str, str]]] = {}
    for row in rank_rows(analysis.case):
        cells = dict(zip(COLUMNS, row, strict=True))
        groups.setdefault(tuple(cells[column] for column in _COMPARED), []).append(cells)
    rows = [
        [
            rank_spans(int(cells["rank"]) for cells in group),
            some(list(dict.fromkeys(cells["host"] for cells in group))),
            *place,
        ]
        for place, group in groups.items()
    ]
    return [["ranks", "hosts", *_COMPARED], *rows]


def all_versions(analysis: Analysis) -> dict[str, str]:
    python = analysis.run.first.header.python
    versions = {"python": python} if python else {}
    return versions | analysis.case.versions | {"zerowatch (this report)": VERSION}
