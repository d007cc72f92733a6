"""The last few rehearsals are kept, so that the next can say whether an edit has cured what they found."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import time
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from zerowatch._compare.faults import Fault
from zerowatch._experiment.running import Rehearsal
from zerowatch._experiment.verdict import Verdict, left_out
from zerowatch._output.documents import VERDICT_FILE, as_text
from zerowatch._record.storage.files import ignore_in_git
from zerowatch._settings import recordings_folder

_KEPT = 5
_FOLDER = ".rehearsals"  # hidden, so that `explain` and the pruning of real runs pass it by
_FOUND = "found.json"


def _job(command: list[str]) -> int:
    """A command can hold a token, so it is not stored."""
    return zlib.crc32(os.fsencode("\0".join([os.getcwd(), *command])))


def _kept() -> list[Path]:
    return sorted((recordings_folder() / _FOLDER).glob("[0-9]*-*-[0-9]*"))


def keep(command: list[str], rehearsal: Rehearsal, verdict: Verdict) -> str:
    """Returns a sentence on where it is."""
    folder = recordings_folder() / _FOLDER / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    found = {
        "job": _job(command),
        "faults": [asdict(fault) for fault in verdict.faults],
        "needs": verdict.needs,
        "is_limited": bool(verdict.limit),
    }
    try:
        shutil.copytree(rehearsal.plan.folder("recordings"), folder, symlinks=True, ignore=shutil.ignore_patterns(".*"))
        ignore_in_git(folder.parent)
        shutil.copyfile(rehearsal.plan.log, folder / rehearsal.plan.log.name)
        (folder / _FOUND).write_text(json.dumps(found))
    except OSError as error:
        return f"the rehearsal's recording could not be kept in {folder}: {error}"
    for older in _kept()[:-_KEPT]:
        shutil.rmtree(older, ignore_errors=True)
    return f"the job's own output and its recording are in {shlex.quote(os.path.relpath(folder))}"


def keep_document(document: dict[str, Any]) -> None:
    """Beside the recording that this process has kept, for `zerowatch report`."""
    for folder in [folder for folder in _kept() if folder.name.endswith(f"-{os.getpid()}")][-1:]:
        with contextlib.suppress(OSError):
            (folder / VERDICT_FILE).write_text(as_text(document))


def _earlier(command: list[str]) -> tuple[list[Fault], list[list[str]]]:
    for folder in reversed(_kept()):
        try:
            found: Any = json.loads((folder / _FOUND).read_bytes())
            if found["job"] == _job(command) and not found["is_limited"]:
                return [Fault(**fault) for fault in found["faults"]], found["needs"]
        except (OSError, ValueError, TypeError, KeyError):
            continue
    return [], []


def since_the_last(command: list[str], verdict: Verdict) -> list[str]:
    """What has become of each finding of this command's last rehearsal."""
    faults, needs = _earlier(command)
    has_failed = verdict.limit or verdict.diagnosis.outcome != "completed"
    missing = "its end" if has_failed else left_out(needs, verdict)
    lines = []
    for fault in faults:
        fate = f"was not met, but this one did not get to {missing}" if missing else "is gone"
        lines.append(
            f"what the last rehearsal found ({fault.name}) {'is still there' if fault in verdict.faults else fate}"
        )
    return lines
