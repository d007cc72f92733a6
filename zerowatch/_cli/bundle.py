"""`zerowatch bundle`"""

from __future__ import annotations

from argparse import Namespace

from zerowatch._cli.common import chosen_run, writing
from zerowatch._output.sharing.bundle import write_bundle


def main(arguments: Namespace) -> int:
    run = chosen_run(arguments)
    with writing(arguments.output) as path:
        write_bundle(run, path, arguments.keep_all)
    if arguments.keep_all:
        print("User names, hosts and folders are removed. Error messages are whole: read them before you publish it.")
    else:
        print(
            "User names, hosts and folders are removed, and so is all of an error message that no library is known to\n"
            "write (--keep-all keeps it). Names of source files, functions, modules and tensors remain."
        )
    return 0
