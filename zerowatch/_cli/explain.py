"""`zerowatch explain`"""

from __future__ import annotations

import os
import zipfile
from argparse import Namespace
from pathlib import Path

from zerowatch._cli.common import diagnose_recording, show
from zerowatch._diagnose.logs.diagnose import add_log, diagnose_log
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout
from zerowatch._logs.log import read_logs
from zerowatch._read.run import is_process_folder, process_folders


def _is_recording(name: str) -> bool:
    path = Path(name)
    if name != "-" and not path.exists():
        raise UnreadableInput(f"{name} does not exist")
    if path.is_dir():
        return next(process_folders(path), None) is not None
    if not os.path.isfile(name):  # a pipe can be read only once
        return False
    return (
        (path.name in layout.FILES and is_process_folder(path.parent))
        or path.suffix == ".zip"
        or zipfile.is_zipfile(path)
    )


def main(arguments: Namespace) -> int:
    recordings = [path for path in arguments.paths if _is_recording(path)]
    logs = [path for path in dict.fromkeys(arguments.paths) if path not in recordings]
    if logs and not recordings:
        return show(diagnose_log(read_logs(logs)), arguments.json)
    diagnosis = diagnose_recording(recordings, arguments.run)
    try:
        if logs:
            add_log(diagnosis, read_logs(logs))
    except UnreadableInput as error:
        diagnosis.notes.append(str(error))
    return show(diagnosis, arguments.json)
