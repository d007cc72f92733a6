"""`zerowatch export`"""

from __future__ import annotations

import re
from argparse import Namespace

from zerowatch._cli.common import chosen_run, writing
from zerowatch._cli.progress import with_progress
from zerowatch._console import say
from zerowatch._diagnose.findings.wording import amount, rank_list
from zerowatch._errors import UnreadableInput
from zerowatch._output.perfetto import LARGEST_TRACE, Steps, estimated_bytes, is_own_trace, write_trace
from zerowatch._read.process import Process
from zerowatch._read.run import Run


def _span(text: str, option: str, example: str) -> range:
    found = re.fullmatch(r"\s*(\d{1,12})\s*(?:[-:]\s*(\d{1,12})\s*)?", text)
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise UnreadableInput(f"{option} takes a form such as {example}, and not {text!r}")
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def _chosen_ranks(run: Run, text: str | None) -> list[Process]:
    if text is None:
        return run.processes
    spans = [_span(part, "--ranks", "0-3,17") for part in text.split(",")]
    for span in spans:
        if not any(rank in span for rank in run.ranks):
            raise UnreadableInput(f"there is no recording of rank {span.start}, only of {rank_list(run.ranks)}")
    return [process for process in run.processes if any(process.rank in span for span in spans)]


def _no_such_steps(process: Process) -> UnreadableInput:
    chapters = process.stream.chapters(process.stream.ring_first)
    return UnreadableInput(
        f"those steps have no timed events: rank {process.rank}'s are from steps {chapters[0].step} to "
        f"{chapters[-1].step}"
    )


def main(arguments: Namespace) -> int:
    run = chosen_run(arguments, reads_all=False)
    processes = _chosen_ranks(run, arguments.ranks)
    steps: Steps = None if arguments.steps is None else _span(arguments.steps, "--steps", "100-110")
    size = sum(estimated_bytes(process, steps) for process in with_progress(processes, "reading ranks"))
    if steps is not None and not size:
        raise _no_such_steps(processes[0])
    if size > LARGEST_TRACE:
        say(
            f"this trace will take about {amount(size)}, and Perfetto's page may not open more than "
            f"{amount(LARGEST_TRACE)}. --steps and --ranks make it smaller; Ctrl-C stops it, and leaves no file"
        )
    advice = "Open it at https://ui.perfetto.dev, which reads it in your browser and uploads nothing."
    with (
        writing(arguments.output, arguments.paths, {"trace.json": is_own_trace}, advice) as path,
        path.open("w", encoding="utf-8") as file,
    ):
        write_trace(with_progress(processes, "exporting ranks"), run.started, steps, file)
    return 0
