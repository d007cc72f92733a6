"""Has a subprocess explain the run, so that no process of the job imports the reader or reads shared storage."""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Literal

from zerowatch._console import say
from zerowatch._format.header import Header
from zerowatch._interruptions import tolerating
from zerowatch._record.children import start_python, wait_or_kill
from zerowatch._record.storage.claims import CLAIMS_FOLDER

HAS_SPOKEN = 3  # the exit code of one that has printed a verdict on a job that still runs
_PATIENCE_SECONDS = 60


# script: a process that imported torch and never trained has failed. cell and findings: answer on standard output.
Trigger = Literal["launcher", "success", "failure", "script", "stall", "deadlock", "cell", "findings"]


@dataclass(frozen=True)
class Request:
    trigger: Trigger
    place: str  # a rank's folder; for a launcher, its launch's
    directory: str  # the job's working folder, from which paths are shown
    run: str = ""
    claims: str = ""  # this host's folder of claims, if only one of the processes that ask is to speak
    since: float = 0
    after_exit: bool = False  # wait until the rank has gone, and say nothing if it exited with code 0
    pause: str = ""  # the token of the pause in which a deadlock is looked for

    @classmethod
    def about(cls, trigger: Trigger, place: Path, header: Header) -> Request:
        return cls(trigger, str(place), header.cwd or "", header.run)

    @property
    def claims_folders(self) -> list[Path]:
        """This host's first, so that one process for each host asks the shared storage."""
        if not self.claims:
            return []
        own = Path(self.claims)
        shared = self.launch.parent / CLAIMS_FOLDER
        return [own] if own.parent in (self.launch, shared.parent) else [own, shared]

    @property
    def launch(self) -> Path:
        return Path(self.place) if self.trigger == "launcher" else Path(self.place).parent


def start(request: Request, output: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
    code = "from zerowatch._live.explainer import main; main()"
    return start_python(code, [json.dumps(asdict(request))], output=output)


def explain(request: Request) -> None:
    for stream in (sys.stdout, sys.stderr):
        with tolerating(Exception):
            stream.flush()
    with tolerating(OSError, KeyboardInterrupt):
        if wait_or_kill(start(request), _PATIENCE_SECONDS) is not None:
            return
    say(f"for the explanation, run: zerowatch explain {shlex.quote(str(request.launch))}")


def ask(request: Request, patience: float = _PATIENCE_SECONDS) -> str | None:
    """None if the reader has no answer in that time."""
    with tempfile.TemporaryFile() as output:
        if wait_or_kill(start(request, output), patience) is None:
            return None
        output.seek(0)
        return output.read().decode(errors="replace")


def say_not_copied(target: Path, local: Path) -> None:
    say(f"{target} does not answer or cannot be written, so this host's recording stays in {local}")
