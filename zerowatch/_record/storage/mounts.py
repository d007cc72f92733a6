"""Tells local storage from the kind that can stop answering, without touching the latter."""

from __future__ import annotations

import os
import re
from pathlib import Path

from zerowatch._interruptions import raise_if_interruption

_LOCAL = re.compile(r"ext[234]|xfs|f2fs|tmpfs|ramfs|rootfs|overlay|squashfs|erofs|zfs|btrfs")
_COPY_ON_WRITE = ("zfs", "btrfs")
_MOST_LINKS = 40


def _mounts() -> dict[str, str]:
    """Mount point -> type. A later mount covers an earlier one."""
    try:
        rows = [line.split() for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()]
    except OSError as error:
        raise_if_interruption(error)
        return {}
    return {row[1].replace("\\040", " "): row[2] for row in rows}


def _file_system(path: Path) -> str | None:
    """Follows links one name at a time, and stops at the first mount that is not local. None without /proc."""
    mounts = _mounts()
    names = list(path.absolute().parts[1:])
    here = Path("/")
    links = 0
    while names and links < _MOST_LINKS:
        here = Path(os.path.normpath(here / names.pop(0)))
        kind = mounts.get(str(here))
        if kind and not _LOCAL.fullmatch(kind) and kind != "devtmpfs":
            return kind
        if os.path.islink(here):
            names = [*(here.parent / os.readlink(here)).parts[1:], *names]
            here = Path("/")
            links = links + 1
    return next((mounts[str(folder)] for folder in (here, *here.parents) if str(folder) in mounts), None)


def is_local(path: Path) -> bool:
    kind = _file_system(path)
    return kind is None or bool(_LOCAL.fullmatch(kind))


def is_safe_to_map(path: Path) -> bool:
    """Where a file system copies on write, reserving blocks does not rule out SIGBUS."""
    return is_local(path) and _file_system(path) not in _COPY_ON_WRITE
