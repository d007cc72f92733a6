"""`zerowatch export`"""

from __future__ import annotations

from argparse import Namespace

from zerowatch._cli.common import chosen_run, writing
from zerowatch._output.perfetto import write_trace


def main(arguments: Namespace) -> int:
    run = chosen_run(arguments)
    with writing(arguments.output) as path, path.open("w", encoding="utf-8") as file:
        write_trace(run, file)
    print("Open it at https://ui.perfetto.dev, which reads it in your browser and uploads nothing.")
    return 0
