"""`zerowatch attach`"""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace

from zerowatch._attach.ranks import find_ranks
from zerowatch._attach.sampling import WATCH_SECONDS, sample
from zerowatch._cli.common import show, writing
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.logs.diagnose import diagnose_log
from zerowatch._errors import UnreadableInput
from zerowatch._logs.dumps import find_dumps
from zerowatch._logs.log import Log, read_logs


def _attach(pids: list[int], output: str | None) -> Log:
    text, problems = sample(find_ranks(pids))
    if not text:
        raise UnreadableInput("; ".join(problems[:3]))
    if output:
        with contextlib.redirect_stdout(sys.stderr), writing(output) as path:
            path.write_text(text, errors="replace")
    return Log(dumps={dump.key: dump for dump in find_dumps(text, None, "")}, notes=problems)


def main(arguments: Namespace) -> int:
    files = [word for word in arguments.targets if not word.isdecimal() or os.path.exists(word)]
    if files and (len(files) < len(arguments.targets) or arguments.output):
        raise UnreadableInput("attach takes running processes or saved dumps, and not both")
    log = read_logs(files) if files else _attach([int(word) for word in arguments.targets], arguments.output)
    if not log.dumps:
        raise UnreadableInput(f"there is no dump by py-spy or faulthandler in {', '.join(arguments.targets)}")
    diagnosis = diagnose_log(log)
    if not diagnosis.findings:
        diagnosis.outcome = "running"
    moved = f"{counted(len(log.dumps), 'process', 'processes')} moved within {WATCH_SECONDS} s"
    return show(diagnosis, arguments, f"no hang found: {moved}")
