"""`zerowatch explain`"""

from __future__ import annotations

import shlex
from argparse import Namespace
from pathlib import Path

from zerowatch._cli.common import diagnose_recording, show
from zerowatch._diagnose.logs.diagnose import add_log, diagnose_log
from zerowatch._errors import UnreadableInput
from zerowatch._experiment import next_step
from zerowatch._logs.log import read_logs
from zerowatch._read.run import holds_recording


def _is_recording(name: str) -> bool:
    path = Path(name)
    if name != "-" and not path.exists():
        raise UnreadableInput(f"{name} does not exist")
    return (path.is_dir() or path.is_file()) and holds_recording(path)  # a pipe can be read only once


def main(arguments: Namespace) -> int:
    recordings = [path for path in arguments.paths if _is_recording(path)]
    logs = [path for path in dict.fromkeys(arguments.paths) if path not in recordings]
    if logs and not recordings:
        diagnosis = diagnose_log(read_logs(logs))
        diagnosis.notes += next_step.advice(diagnosis.findings)
        return show(diagnosis, arguments.json)
    diagnosis = diagnose_recording(recordings, arguments.run)
    try:
        if logs:
            add_log(diagnosis, read_logs(logs))
    except UnreadableInput as error:
        diagnosis.notes.append(str(error))
    options = [word for path in recordings for word in ("--recording", path)]
    options += ["--run", diagnosis.run.name] if diagnosis.run else []
    diagnosis.notes += next_step.advice(diagnosis.findings, f"{shlex.join(options)} ")
    return show(diagnosis, arguments.json)
