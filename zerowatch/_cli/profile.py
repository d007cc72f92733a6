"""`zerowatch profile`"""

from __future__ import annotations

import sys
from argparse import Namespace

from zerowatch._cli.common import chosen_run
from zerowatch._diagnose.analysis import Analysis
from zerowatch._output.profile import render_profile
from zerowatch._output.terminal import wants_colour


def main(arguments: Namespace) -> int:
    print(render_profile(Analysis(chosen_run(arguments)), arguments.rank, wants_colour(sys.stdout)))
    return 0
