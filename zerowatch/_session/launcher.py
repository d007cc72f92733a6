"""A launcher outlives its ranks and sees how they died, so it records that and has the last word."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import os
import subprocess
import sys
import time
from typing import Any

from zerowatch._capture import speaker
from zerowatch._capture.files import Journal, begin_folder
from zerowatch._capture.identity import describe_process
from zerowatch._capture.memory import Memory
from zerowatch._imports import when_imported
from zerowatch._recording.format import encode_line
from zerowatch._settings import LAUNCH_FOLDER, PARENT, Settings


def _forward_variables(runner: Any) -> None:
    """The `deepspeed` launcher passes a variable to other nodes only if its name has a listed prefix."""
    if isinstance(getattr(runner, "EXPORT_ENVS", None), list):
        runner.EXPORT_ENVS.append("ZEROWATCH")


class LauncherSession:
    def __init__(self) -> None:
        self._speaks = LAUNCH_FOLDER not in os.environ  # of nested launchers, the outermost
        self._folder, self._header = describe_process(Settings.from_environment(), "launcher")
        self._journal: Journal | None = None  # it has little to say, and needs no rings
        self._numbers = itertools.count(1)
        self._children: dict[int, int | None] = {}  # pid -> rank, until the child's end is noted
        self._pid = os.getpid()
        os.environ[LAUNCH_FOLDER] = str(self._folder.parent)
        os.environ.pop(PARENT, None)
        self._watch_children()
        sys.addaudithook(self._on_audit)
        when_imported("deepspeed.launcher.runner", _forward_variables)
        atexit.register(self._at_exit)

    def _note(self, kind: str, facts: dict[str, Any]) -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(Exception):  # the ranks will report a folder that cannot be written
                self._journal = self._journal or begin_folder(self._folder, self._header)
                self._journal.append("pins", encode_line(next(self._numbers), kind, {**facts, "time": time.time()}))

    def _watch_children(self) -> None:
        def after(name: str, observer: Any) -> None:
            original = getattr(subprocess.Popen, name)

            @functools.wraps(original)
            def observed(child: Any, *args: Any, **kwargs: Any) -> Any:
                result = original(child, *args, **kwargs)
                with contextlib.suppress(Exception):
                    observer(child, kwargs)
                return result

            setattr(subprocess.Popen, name, observed)

        after("__init__", self._on_start)
        after("poll", self._on_poll)
        after("wait", self._on_poll)

    def _on_start(self, child: Any, options: dict[str, Any]) -> None:
        environment = options.get("env") or {}
        if "LOCAL_RANK" in environment and "RANK" in environment:
            rank = self._children[child.pid] = int(environment["RANK"])
            self._note("child-start", {"pid": child.pid, "rank": rank})

    def _on_poll(self, child: Any, _: object) -> None:
        if child.returncode is not None and child.pid in self._children:
            self._note(
                "child-end",
                {
                    "pid": child.pid,
                    "rank": self._children.pop(child.pid),
                    "code": child.returncode,
                    "memory": Memory().sample(),
                },
            )

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.kill", "os.killpg") and arguments[0] in self._children and arguments[1]:
            self._note(
                "child-signal", {"pid": arguments[0], "rank": self._children[arguments[0]], "signal": int(arguments[1])}
            )

    def _at_exit(self) -> None:
        if os.getpid() != self._pid or not self._speaks:
            return
        with contextlib.suppress(Exception, KeyboardInterrupt):
            if self._folder.parent.exists():
                speaker.speak(self._folder.parent, "launcher")
