"""`zerowatch bundle`"""

from __future__ import annotations

import functools
from argparse import Namespace

from zerowatch._cli.common import chosen_run, writing
from zerowatch._output.sharing.bundle import is_bundle_of, write_bundle

_ALL_KEPT = "User names, hosts and folders are removed. Error messages are whole: read them before you publish it."
_FILTERED = (
    "User names, hosts and folders are removed, and so is all of an error message that no library is known to\n"
    "write (--keep-all keeps it). Names of source files, functions, modules and tensors remain."
)


def main(arguments: Namespace) -> int:
    run = chosen_run(arguments)
    defaults = {"run.zip": functools.partial(is_bundle_of, run)}
    with writing(arguments.output, arguments.paths, defaults, _ALL_KEPT if arguments.keep_all else _FILTERED) as path:
        write_bundle(run, path, arguments.keep_all)
    return 0
