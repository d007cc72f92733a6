"""`zerowatch explain`"""

from __future__ import annotations

from argparse import Namespace

from zerowatch._cli.common import diagnose_recording, show


def main(arguments: Namespace) -> int:
    return show(diagnose_recording(arguments.paths, arguments.run), arguments.json)
