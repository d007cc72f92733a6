"""A run as Markdown to paste into an issue. Text from the job appears only inside code blocks, where it is inert."""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path

from zerowatch._analysis.overview import all_versions, rank_table
from zerowatch._analysis.run import Run
from zerowatch._recording.run import find_runs
from zerowatch._report.bundle import write_bundle
from zerowatch._report.terminal import aligned, printable, render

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


def _sections(run: Run) -> str:
    sections = {
        "What happened": [run._title, "", *render(run._diagnosis).splitlines()],
        "Traceback": _traceback(run),
        "Ranks": aligned(rank_table(run)),
        "Versions": aligned([list(pair) for pair in all_versions(run).items()]),
        "DeepSpeed configuration": _configuration(run),
    }
    parts = [f"### {heading}\n\n{_block(lines)}" for heading, lines in sections.items() if lines]
    return "\n\n".join([*parts, "Written by `zerowatch report`, with user names, hosts and home paths replaced.\n"])


def render_markdown(run: Run) -> str:
    # It is written from a bundle, so it holds nothing that a bundle would not. Replacing words in the finished text
    # instead would turn "the root module" into "the user module" for a job run as root.
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(run._recording, bundle := Path(folder, "run.zip"))
        return _sections(Run(find_runs([bundle])[-1]))
