"""The ranks and versions that both kinds of report end with."""

from __future__ import annotations

from zerowatch._analysis.run import Run
from zerowatch._diagnose.wording import rank_list, some
from zerowatch._report.status import COLUMNS, rank_rows
from zerowatch._version import VERSION

_COMPARED = ("state", "step", "phase", "module", "last collective")


def rank_table(run: Run) -> list[list[str]]:
    """A heading, then a row for each group of ranks that stand at the same place."""
    groups: dict[tuple[str, ...], list[dict[str, str]]] = {}
    for row in rank_rows(run._case):
        cells = dict(zip(COLUMNS, row, strict=True))
        groups.setdefault(tuple(cells[column] for column in _COMPARED), []).append(cells)
    rows = [
        [
            rank_list(int(cells["rank"]) for cells in group).partition(" ")[2],
            some(list(dict.fromkeys(cells["host"] for cells in group))),
            *place,
        ]
        for place, group in groups.items()
    ]
    return [["ranks", "hosts", *_COMPARED], *rows]


def all_versions(run: Run) -> dict[str, str]:
    python = run._recording.first.header.get("python")
    return {**({"python": str(python)} if python else {}), **run.versions, "zerowatch (this report)": VERSION}
