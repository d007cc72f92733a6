"""`zerowatch profile`"""

from __future__ import annotations

import sys
from argparse import Namespace

from zerowatch._cli.common import chosen_run
from zerowatch._diagnose.analysis import Analysis
from zerowatch._output.documents import as_text
from zerowatch._output.profile import profile_document, render_profile
from zerowatch._output.terminal import wants_colour


def main(arguments: Namespace) -> int:
    analysis = Analysis(chosen_run(arguments))
    if arguments.json:
        print(as_text(profile_document(analysis, arguments.rank)))
    else:
        print(render_profile(analysis, arguments.rank, wants_colour(sys.stdout)))
    return 0
