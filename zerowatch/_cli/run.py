"""`zerowatch run -- COMMAND`"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from argparse import Namespace

from zerowatch._console import say
from zerowatch._errors import BadOption
from zerowatch._record.session.identity import launch_folder
from zerowatch._record.session.inheritance import leave_parent, stamp
from zerowatch._record.session.launcher import explain_launch
from zerowatch._settings import LAUNCH_FOLDER, OFF, OWNER, Settings

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT, signal.SIGQUIT)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _wait(command: list[str], environment: dict[str, str]) -> int:
    child = subprocess.Popen(command, env=environment, close_fds=False)

    def forward(number: int, _: object) -> None:
        # A terminal has already sent its keys to the whole process group.
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            child.send_signal(number)

    for number in _FORWARDED:
        signal.signal(number, forward)
    return child.wait()


def main(arguments: Namespace) -> int:
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not command:
        raise BadOption("no command given. Example: zerowatch run -- torchrun --nproc-per-node 8 train.py")
    leave_parent(is_launcher=True)
    environment = dict(os.environ)
    if environment.get("ZEROWATCH", "").strip().lower() in OFF:
        environment["ZEROWATCH"] = "1"
    # Started once for each rank, as by `srun zerowatch run`, it cannot know that it is last. The ranks then speak.
    explains = (
        LAUNCH_FOLDER not in environment
        and "LOCAL_RANK" not in environment
        and environment.get("SLURM_STEP_NUM_TASKS", "1") == "1"
    )
    launch = launch_folder(Settings.from_environment(), os.getpid())
    directory = os.getcwd()
    if explains:
        environment |= {LAUNCH_FOLDER: str(launch), OWNER: stamp()}
    try:
        code = _wait(command, environment)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    if explains and not explain_launch(launch, directory):
        say("nothing was recorded: the command never imported torch, or its Python environment lacks zerowatch")
    if code < 0:  # die as the command did, so that a shell or scheduler sees the same
        sys.stderr.flush()
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code
