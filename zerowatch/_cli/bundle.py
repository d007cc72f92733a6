"""`zerowatch bundle`"""

from __future__ import annotations

from argparse import Namespace

from zerowatch._cli.common import chosen_run, writing
from zerowatch._report.bundle import write_bundle


def main(arguments: Namespace) -> int:
    run = chosen_run(arguments)
    with writing(arguments.output) as path:
        write_bundle(run, path)
    print(
        "User names, hosts and home paths are removed. Names of files, functions and modules, and error "
        "messages, remain."
    )
    return 0
