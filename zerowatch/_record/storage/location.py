"""Where a process writes. A process of the job never touches storage that can stop answering: its copier does."""

from __future__ import annotations

import os
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

from zerowatch._format.header import Header
from zerowatch._interruptions import tolerating
from zerowatch._record.children import start_python, wait_or_kill
from zerowatch._record.storage.claims import CLAIMS_FOLDER
from zerowatch._record.storage.copier import COPY_REQUEST, LAST_REQUEST, LOCAL_PREFIX, copy_interval
from zerowatch._record.storage.mounts import is_local, is_safe_to_map
from zerowatch._record.storage.retention import prune

PATIENCE_SECONDS = 5
# It forks at once, so that the copier is no child of the job's.
_COPIER = """\
import os
if os.fork(): os._exit(0)
import threading
from pathlib import Path
from zerowatch._record.storage import copier
from zerowatch._record.storage import retention
local, target, keep = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
if keep: threading.Thread(target=retention.prune, args=(target.parent, keep)).start()
copier.keep_copying(local, target)
"""


def local_launch_for(launch: Path) -> Path | None:
    """Where this host's processes write instead of `launch`. None if that is a good place, or there is no better."""
    name = f"{LOCAL_PREFIX}{launch.name}"
    if chosen := os.environ.get("ZEROWATCH_LOCAL_DIR"):
        return Path(chosen).expanduser().absolute() / name
    if is_safe_to_map(launch):
        return None
    for scratch in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"):
        if scratch and is_safe_to_map(Path(scratch)) and os.access(scratch, os.W_OK):
            return Path(scratch).absolute() / name
    if not is_local(launch):
        raise OSError("there is no local folder to write to, such as /tmp or ZEROWATCH_LOCAL_DIR")
    return None


def answers(folder: Path) -> bool:
    """Whether its file system does. No cache stands in for the server's answer to this call."""
    if is_local(folder):
        return True
    probe = start_python("import os; os.statvfs(sys.argv[1])", [str(folder)], is_bare=True)
    return wait_or_kill(probe, PATIENCE_SECONDS) is not None


class Storage:
    def __init__(self, target: Path, header: Header) -> None:
        local = local_launch_for(target.parent)
        self.target = target  # in the run's folder
        self.folder = local / target.name if local else target  # where this process writes
        self.run_claims = target.parents[1] / CLAIMS_FOLDER  # for all hosts, so it may be on a file server
        self.claims = local / CLAIMS_FOLDER if local else self.run_claims  # shared by this host's processes at least
        self.is_copied = local is not None
        self.header = header
        if local:
            self.header = replace(header, local=str(self.folder), copy_seconds=copy_interval(header.world))
            local.mkdir(mode=0o700, parents=True, exist_ok=True)
            if local.lstat().st_uid != os.geteuid():
                raise OSError(f"{local} belongs to another user")

    def start(self, keep_runs: int = 0) -> None:
        """Call it once the folder has its header. With `keep_runs`, it also deletes older runs."""
        if self.is_copied:
            arguments = [str(self.folder), str(self.target), str(keep_runs)]
            wait_or_kill(start_python(_COPIER, arguments, is_bare=True), 4 * PATIENCE_SECONDS)
        elif keep_runs:
            threading.Thread(
                target=prune, args=(self.target.parent, keep_runs), name="zerowatch-prune", daemon=True
            ).start()

    def hurry(self, request: str = COPY_REQUEST) -> None:
        if self.is_copied:
            with tolerating(OSError):
                (self.folder / request).touch()

    def flush(self, request: str = COPY_REQUEST) -> Path:
        """The most complete folder that can be read: the run's, unless that has not answered in time."""
        if not self.is_copied:
            return self.target
        self.hurry(request)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (self.folder / request).exists():
            if time.monotonic() > deadline:
                return self.folder
            time.sleep(0.05)
        return self.target

    def close(self) -> Path:
        return self.flush(LAST_REQUEST)

    def discard(self) -> None:
        """Delete a recording that has turned out to be of no job."""
        if self.is_copied:
            self.hurry(LAST_REQUEST)  # the copy stays, and the reader passes over it
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        with tolerating(OSError):
            self.folder.parent.rmdir()
