"""A run as Markdown to paste into an issue. Text from the job appears only inside code blocks, where it is inert."""

from __future__ import annotations

import json
import re

from zerowatch._console import printable
from zerowatch._diagnose.analysis import Analysis
from zerowatch._format import notes
from zerowatch._output.overview import all_versions, rank_table
from zerowatch._output.sharing.bundle import shared_copy
from zerowatch._output.terminal import aligned, render
from zerowatch._read.run import Run

_LAST_FRAMES = 25
_LONGEST_MESSAGE = 2000


def _block(lines: list[str]) -> str:
    text = "\n".join(printable(line).rstrip() for line in lines)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _traceback(analysis: Analysis) -> list[str]:
    failure = next(iter(analysis.case.own_failures or analysis.case.failures), None)
    if failure is None:
        return []
    lines = [f"Rank {failure.process.rank}, most recent call last:"]
    if len(failure.frames) > _LAST_FRAMES:
        lines.append("  ...")
    for frame in failure.frames[-_LAST_FRAMES:]:
        lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
    return lines + f"{failure.note.type}: {failure.message[:_LONGEST_MESSAGE]}".splitlines()


def _configuration(analysis: Analysis) -> list[str]:
    process = analysis.process()
    return [
        line
        for engine in process.pinned(notes.Engine)
        for line in (f"{process.names.model(engine.model)}:", *json.dumps(engine.config, indent=2).splitlines())
    ]


def _sections(analysis: Analysis, keeps_all: bool) -> str:
    sections = {
        "What happened": [analysis.title, "", *render(analysis.diagnosis).splitlines()],
        "Traceback": _traceback(analysis),
        "Ranks": aligned(rank_table(analysis)),
        "Versions": aligned([list(pair) for pair in all_versions(analysis).items()]),
        "DeepSpeed configuration": _configuration(analysis),
    }
    parts = [f"### {heading}\n\n{_block(lines)}" for heading, lines in sections.items() if lines]
    messages = "" if keeps_all else " Of error messages, only what libraries are known to write is kept."
    return "\n\n".join([*parts, f"Written by `zerowatch report`, without user names, hosts and folders.{messages}\n"])


def render_markdown(run: Run, keeps_all: bool = False) -> str:
    with shared_copy(run, keeps_all) as shared:
        return _sections(Analysis(shared), keeps_all)
