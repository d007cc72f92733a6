"""A run as Markdown to paste into an issue."""

from __future__ import annotations

import json

from zerowatch._diagnose.analysis import Analysis
from zerowatch._format import notes
from zerowatch._output.evidence import tracebacks
from zerowatch._output.markdown import code_block
from zerowatch._output.overview import all_versions, rank_table
from zerowatch._output.sharing.bundle import shared_copy
from zerowatch._output.terminal import aligned, render
from zerowatch._read.run import Run
from zerowatch._read.sources import Sources


def _configuration(analysis: Analysis) -> list[str]:
    process = analysis.process()
    return [
        line
        for engine in process.pinned(notes.Engine)
        for line in (f"{process.names.model(engine.model)}:", *json.dumps(engine.config, indent=2).splitlines())
    ]


def _sections(analysis: Analysis, keeps_all: bool) -> str:
    sections = {
        "What happened": [analysis.title, "", *render(analysis.diagnosis, is_verbose=True).splitlines()],
        "Traceback": next(iter(tracebacks(analysis, Sources({}))), []),
        "Ranks": aligned(rank_table(analysis)),
        "Versions": aligned([list(pair) for pair in all_versions(analysis).items()]),
        "DeepSpeed configuration": _configuration(analysis),
    }
    parts = [f"### {heading}\n\n{code_block(lines)}" for heading, lines in sections.items() if lines]
    messages = "" if keeps_all else " Of error messages, only what libraries are known to write is kept."
    return "\n\n".join([*parts, f"Written by `zerowatch report`, without user names, hosts and folders.{messages}\n"])


def render_markdown(run: Run, keeps_all: bool = False) -> str:
    with shared_copy(run, keeps_all) as shared:
        return _sections(Analysis(shared), keeps_all)
