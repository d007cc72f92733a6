"""A launcher outlives its ranks and sees how they died, so it records that and has the last word."""

from __future__ import annotations

import atexit
import itertools
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from zerowatch._console import say
from zerowatch._format import notes
from zerowatch._format.layout import GUARD_EXIT_CODE, encode_line
from zerowatch._imports import when_imported
from zerowatch._interruptions import tolerating
from zerowatch._record import explainer
from zerowatch._record.hooks.wrapping import around, disguise
from zerowatch._record.session.identity import describe_process
from zerowatch._record.session.inheritance import announce_launch, leave_parent
from zerowatch._record.storage.files import Journal, begin_folder
from zerowatch._record.storage.location import Storage, answers, local_launch_for
from zerowatch._record.storage.mounts import is_local
from zerowatch._record.tracking.memory import Memory
from zerowatch._settings import LAUNCH_FOLDER, Settings


def _forward_variables(runner: Any) -> None:
    """The `deepspeed` launcher passes a variable to other nodes only if its name has a listed prefix."""
    if isinstance(getattr(runner, "EXPORT_ENVS", None), list):
        runner.EXPORT_ENVS.append("ZEROWATCH")


def explain_launch(launch: Path, directory: str) -> bool:
    """Print the last word on the ranks that this host has run. False if none of them left a recording."""
    local = local_launch_for(launch)
    if local is not None and not answers(launch.parent):
        if not any(local.glob("rank*")):
            say(f"{launch.parent} does not answer; when it does, run: zerowatch explain {shlex.quote(str(launch))}")
            return True
        explainer.say_not_copied(launch.parent, local)
        launch = local
    elif is_local(launch) and not launch.exists() and not (local and any(local.glob("rank*"))):
        return False
    explainer.explain(explainer.Request("launcher", str(launch), directory))
    return True


class LauncherSession:
    def __init__(self) -> None:
        leave_parent(is_launcher=True)
        self._explains = LAUNCH_FOLDER not in os.environ  # of nested launchers, the outermost
        settings = Settings.from_environment()
        self._storage = Storage(*describe_process(settings, "launcher"))
        self._guards, self._was_guarded = settings.guards, False  # in the latest attempt
        self._journal: Journal | None = None  # it has little to say, and needs no rings
        self._numbers = itertools.count(1)
        self._children: dict[int, int] = {}  # pid -> rank, until the child's end is noted
        self._pid = os.getpid()
        announce_launch(self._storage.target.parent)
        self._watch_children()
        sys.addaudithook(self._on_audit)
        when_imported("deepspeed.launcher.runner", _forward_variables)
        atexit.register(self._at_exit)

    def _note(self, note: notes.ChildNote) -> None:
        if os.getpid() == self._pid:
            with tolerating(Exception):  # the ranks will report a folder that cannot be written
                if self._journal is None:
                    self._journal = begin_folder(self._storage.folder, self._storage.header)
                    self._storage.start()
                note.time = note.time or time.time()
                self._journal.append("pins", encode_line(note, next(self._numbers)))

    def _watch_children(self) -> None:
        for name, observer in (("__init__", self._on_start), ("poll", self._on_poll), ("wait", self._on_poll)):
            original = getattr(subprocess.Popen, name)
            setattr(subprocess.Popen, name, disguise(around(original, after=observer), original))

    def _on_start(self, child: Any, *_: Any, **options: Any) -> None:
        with tolerating(Exception):
            environment = options.get("env") or {}
            if "LOCAL_RANK" in environment and "RANK" in environment and environment.get("ZEROWATCH") != "0":
                self.note_start(child.pid, int(environment["RANK"]), time.time())

    def note_start(self, pid: int, rank: int, started: float) -> None:
        self._children[pid] = rank
        self._was_guarded = False
        self._note(notes.ChildStart(pid=pid, rank=rank, time=started))

    def note_end(self, pid: int, code: int) -> None:
        self._was_guarded |= self._guards and code == GUARD_EXIT_CODE
        self._note(notes.ChildEnd(pid=pid, rank=self._children.pop(pid), code=code, memory=Memory().sample()))

    def _on_poll(self, child: Any, *_: Any, **__: Any) -> None:
        with tolerating(Exception):
            if child.returncode is not None and child.pid in self._children:
                self.note_end(child.pid, child.returncode)

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.kill", "os.killpg") and arguments[0] in self._children and arguments[1]:
            pid, number = arguments[:2]
            self._note(notes.ChildSignal(pid=pid, rank=self._children[pid], signal=int(number)))

    def _at_exit(self) -> None:
        if os.getpid() != self._pid:
            return
        with tolerating(Exception, KeyboardInterrupt):
            if self._journal is not None:
                self._storage.flush()
            if self._explains:
                explain_launch(self._storage.target.parent, self._storage.header.cwd or "")
        if self._was_guarded:  # torchrun itself exits with 1, whatever its ranks did
            with tolerating(Exception):
                sys.stdout.flush()
            os._exit(GUARD_EXIT_CODE)
