"""`zerowatch check`"""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path

from zerowatch._check import check
from zerowatch._check.checkpoints.folder import check_checkpoint
from zerowatch._cli.common import show
from zerowatch._diagnose.findings.finding import Diagnosis
from zerowatch._errors import BadOption, UnreadableInput
from zerowatch._format.layout import LIBRARIES


def _assumed(pins: list[str]) -> dict[str, str]:
    versions = {}
    for pin in (pin for group in pins for pin in group.split(",")):
        found = re.fullmatch(r"(\w+)==?(\d+(?:\.\d+)+\S*)", pin.strip().lower())
        if not found or found[1] not in LIBRARIES:
            raise BadOption(f"--assume takes LIBRARY==VERSION, not {pin!r}; the libraries are {', '.join(LIBRARIES)}")
        versions[found[1]] = found[2]
    return versions


def _show(diagnosis: Diagnosis, arguments: Namespace) -> int:
    paths = ", ".join(arguments.configs)
    if not paths:
        all_clear = "no configuration given, so only the environment was checked"
    elif diagnosis.examined:
        all_clear = f"no problem found in {paths}"
    else:
        all_clear = f"too little of {paths} could be examined for a verdict"
    if diagnosis.not_examined and not diagnosis.is_clear and not arguments.json:  # else it is shown already
        diagnosis.notes.append(f"not examined: {'; '.join(diagnosis.not_examined)}")
    return show(diagnosis, arguments, all_clear)


def _check_checkpoint(arguments: Namespace) -> int:
    path = Path(arguments.configs[0])
    if not path.exists():
        raise UnreadableInput(f"{path} does not exist")
    if not (path.is_dir() or path.is_file()):
        raise UnreadableInput(f"cannot read {path}: it is not a regular file")
    return _show(check_checkpoint(path, arguments.ranks), arguments)


def main(arguments: Namespace) -> int:
    for flag, value in (("--ranks", arguments.ranks), ("--dataset-size", arguments.dataset_size)):
        if value is not None and value < 1:
            raise BadOption(f"{flag} must be 1 or more")
    saved = [path for path in arguments.configs if Path(path).is_dir() or path.endswith((".safetensors", ".bin"))]
    if saved and len(arguments.configs) == 1:
        return _check_checkpoint(arguments)
    if saved and (saved[1:] or not Path(saved[0]).is_dir()):
        raise BadOption("beside a job's configuration files, check takes one checkpoint's folder")
    if arguments.device_memory is not None and not 0 < arguments.device_memory < 1e6:
        raise BadOption("--device-memory is in GiB, such as 80")
    diagnosis = check(
        [path for path in arguments.configs if path not in saved],
        arguments.ranks,
        arguments.dataset_size,
        _assumed(arguments.assume),
        arguments.model,
        arguments.device_memory,
        checkpoint=Path(saved[0]) if saved else None,
    )
    return _show(diagnosis, arguments)
