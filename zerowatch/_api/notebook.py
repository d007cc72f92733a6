"""The general post-mortem notebook. notebooks/post-mortem.ipynb is this, opened on a sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

_OPENING = """\
# Post-mortem of a ZeRO-3 job

This notebook works on any zerowatch recording: a folder, several hosts' folders, or a bundle. It needs no torch.
The pictures need plotly: `pip install plotly`.

Start with the verdict. The first finding is the root cause. `established` means that the recording proves it;
`likely` and `possible` are leads to check below."""

# Pairs of prose and code. The code must run on any recording, so it assumes no row in any table.
_SECTIONS = (
    (
        "## What the recording covers\n\n"
        "A recording has a fixed size, so a long job overwrites its oldest events. Look here before you conclude\n"
        "from a table that something never happened.",
        "run.coverage",
    ),
    (
        "## How far each rank got\n\n"
        "The last steps. A rank that stops earlier than the rest, or has other counts of `events` and\n"
        "`collectives`, did something else. An `engine_step` that stands still means that the optimizer did not step.",
        'steps = run.steps.groupby("rank").tail(3)\n'
        'steps[["rank", "step", "finished", "seconds", "engine_step", "events", "collectives"]]',
    ),
    (
        "## The last thing each rank sent\n\n"
        "Within a `group`, collectives with one `sequence` number must agree on every rank. In a hang, look for the\n"
        "rank that is behind, or that sent something else.",
        'last = run.collectives.groupby("rank").tail(2)\n'
        'last[["rank", "step", "group", "sequence", "operation", "elements", "phase", "line"]]',
    ),
    (
        "## What held weights at the end\n\n"
        "On the first rank at fault; pass `rank=` or `event=` for another place. ZeRO-3 keeps a weight\n"
        "whose module is still active. If an error names a module by a number, `run.who_was(number)` gives its name.",
        'run.active().drop(columns="parameters")',
    ),
    (
        "## Did the last step differ from the one before?\n\n"
        "Each row is a stretch of module calls that only one of the two has. A step that was cut short lacks\n"
        "its end. `other_rank=` compares two ranks, and `other=zerowatch.load(...)` compares with a good run.",
        "rank = next((r for finding in run.findings for r in finding.ranks if r in run.ranks), run.ranks[0])\n"
        'steps = run.steps[run.steps["finished"]] if run.outcome == "completed" else run.steps\n'
        'recorded = steps.loc[steps["rank"] == rank, "step"].tolist()\n'
        "try:\n"
        '    answer = run.diff(recorded[-1], rank, other_step=recorded[-2]) if recorded[1:] else "no two steps"\n'
        "except ValueError as error:  # one of the two is no longer whole\n"
        "    answer = str(error)\n"
        "answer",
    ),
    (
        "## Devices\n\nThe number of tensors on each device. With no offloading, each rank should use one.",
        'run.placements.groupby(["rank", "when", "kind", "device"]).size().rename("tensors").to_frame()',
    ),
    (
        "## Pictures\n\n"
        "The modules of each group of ranks around the first finding, with the failure and its cause marked. Drag to\n"
        "zoom; `step=` and `rank=` show another place.",
        'run.plot("timeline")',
    ),
    ("The ranks side by side where they first parted ways, if they did.", 'run.plot("divergence")'),
    (
        "The coordinator's trace mode. A steady job records once and then stays `COMPLETE`. Hooks that are registered\n"
        "during `RECORD` can end in `pop from an empty deque`.",
        'run.plot("traces")',
    ),
    ("The module tree, opened along the way to any tensor that is away from the rest.", 'run.plot("placements")'),
    ("Loss, gradient norm and learning rate. `run.curves` has the numbers, by rank.", 'run.plot("curves")'),
    ("Where the time of a step goes. `run.usage` has the numbers.", 'run.plot("time")'),
    ("What memory holds. `run.ledger` and `run.peaks` have the numbers.", 'run.plot("ledger")'),
    ("How much was gathered in each step, and the memory in use.", 'run.plot("memory")'),
)

_CLOSING = """\
## Sharing it

`zerowatch report PATH -o report.md` writes a bug report, and `zerowatch bundle PATH` one file to attach to it. Both
leave out user names, hosts and home paths. This notebook does not."""


def notebook_of(cells: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Notebook format 4.5, from pairs of a cell's type and its source."""
    return {
        "cells": [
            {
                "cell_type": kind,
                "id": f"cell-{number}",
                "metadata": {},
                "source": source.splitlines(keepends=True),
                **({"execution_count": None, "outputs": []} if kind == "code" else {}),
            }
            for number, (kind, source) in enumerate(cells)
        ],
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python"},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }


def _literal(text: str) -> str:
    quoted = repr(text)
    return quoted if '"' in text or "'" in text else f'"{quoted[1:-1]}"'


def post_mortem(paths: Sequence[str], run_name: str | None = None) -> dict[str, Any]:
    arguments = ", ".join([*map(_literal, paths), *([] if run_name is None else [f"run={_literal(run_name)}"])])
    cells = [("markdown", _OPENING), ("code", f"import zerowatch\n\nrun = zerowatch.load({arguments})\nrun")]
    for prose, code in _SECTIONS:
        cells += [("markdown", prose), ("code", code)]
    return notebook_of([*cells, ("markdown", _CLOSING)])
