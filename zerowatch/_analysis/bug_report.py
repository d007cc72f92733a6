"""A run as Markdown to paste into an issue. Text from the job appears only inside code blocks, where it is inert."""

from __future__ import annotations

import json
import re

from zerowatch._analysis.overview import all_versions, rank_table
from zerowatch._analysis.run import Run
from zerowatch._console import printable
from zerowatch._report.bundle import shared_copy
from zerowatch._report.terminal import aligned, render

_LAST_FRAMES, _LONGEST_MESSAGE = 25, 2000


def _block(lines: list[str]) -> str:
    text = "\n".join(printable(line).rstrip() for line in lines)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _traceback(run: Run) -> list[str]:
    failure = next(iter(run._case.own_failures or run._case.failures), None)
    if failure is None:
        return []
    frames = failure.frames[-_LAST_FRAMES:]
    return [
        f"Rank {failure.process.rank}, most recent call last:",
        *["  ..."] * (len(failure.frames) > len(frames)),
        *(f'  File "{frame["file"]}", line {frame["line"]}, in {frame["function"]}' for frame in frames),
        *f"{failure.note['type']}: {failure.message[:_LONGEST_MESSAGE]}".splitlines(),
    ]


def _configuration(run: Run) -> list[str]:
    process = run._process(None)
    return [
        line
        for engine in process.pinned("engine")
        for line in (f"{process.names.model(engine['model'])}:", *json.dumps(engine["config"], indent=2).splitlines())
    ]


def _sections(run: Run, keeps_all: bool) -> str:
    sections = {
        "What happened": [run._title, "", *render(run._diagnosis).splitlines()],
        "Traceback": _traceback(run),
        "Ranks": aligned(rank_table(run)),
        "Versions": aligned([list(pair) for pair in all_versions(run).items()]),
        "DeepSpeed configuration": _configuration(run),
    }
    parts = [f"### {heading}\n\n{_block(lines)}" for heading, lines in sections.items() if lines]
    messages = "" if keeps_all else " Of error messages, only what libraries are known to write is kept."
    return "\n\n".join([*parts, f"Written by `zerowatch report`, without user names, hosts and folders.{messages}\n"])


def render_markdown(run: Run, keeps_all: bool = False) -> str:
    with shared_copy(run._recording, keeps_all) as shared:
        return _sections(Run(shared), keeps_all)
