"""Rehearses one command again and again. The libraries are imported once, and no trial sees another's files."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from zerowatch._experiment import sandbox
from zerowatch._experiment.running import Rehearsal, end, follow, remove, start
from zerowatch._format.rehearsal import Plan, Report

_LAUNCHES_ONCE = re.compile(r"python[\d.]*|torchrun|accelerate(-launch)?|deepspeed|ds|trl|llamafactory-cli|lmf|swift")
_FETCHED = ("hub", "rows", "fetched")
_Written = dict[str, object]  # a path as the job sees it -> its state, or None for a folder that hides nothing


def _state(entry: os.DirEntry[str]) -> object:
    status = entry.stat(follow_symlinks=False)
    if not entry.is_dir(follow_symlinks=False):
        return status.st_ino, status.st_ctime_ns
    return status.st_ino if "user.overlay.opaque" in os.listxattr(entry.path) else None


def _walk(layer: str, folder: str) -> Iterator[tuple[str, object]]:
    for entry in os.scandir(layer):
        if entry.name != "__pycache__":
            path = os.path.join(folder, entry.name)
            yield path, _state(entry)
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, path)


def _written(layers: Path) -> _Written:
    links = layers.glob(f"*{sandbox.COVERS}")
    return {
        path: state
        for link in links
        for path, state in _walk(str(link).removesuffix(sandbox.COVERS), os.readlink(link))
    }


def _litter(before: _Written, now: _Written) -> list[str] | None:
    """What to delete so that all is as it was. None if deleting is not enough."""
    if any(now.get(path, False) != state for path, state in before.items()):
        return None
    added = {path: state for path, state in now.items() if path not in before}
    if any(os.path.lexists(path) and state is not None for path, state in added.items()):
        return None
    new = {path for path in added if not os.path.lexists(path)}
    return [path for path in new if os.path.dirname(path) not in new]


class Runner:
    def __init__(self, command: list[str], base: Plan, variables: dict[str, str]) -> None:
        self._command = command
        self._base = replace(base, is_search=True)
        self._variables = variables
        self._miniatures = Path(tempfile.mkdtemp(dir=base.scratch))  # another release may save them otherwise
        self._process: subprocess.Popen[bytes] | None = None
        self._layers = Path(base.scratch).with_name(f"layers-{self._miniatures.name}")
        self._orders = Path()
        self._clean: _Written = {}

    def _plan(self, **fields: Any) -> Plan:
        scratch = Path(tempfile.mkdtemp(dir=self._base.scratch))
        for name in _FETCHED:
            (scratch / name).symlink_to(self._base.folder(name))
        (scratch / "miniatures").symlink_to(self._miniatures)
        return replace(self._base, scratch=str(scratch), **fields)

    def close(self) -> None:
        if self._process:
            end(self._process)
            self._process = None
            remove(self._layers)

    def _start(self, plan: Plan, seconds: float, show: Callable[[Report], None]) -> Rehearsal:
        self.close()
        self._process = start(self._command, plan, self._layers, self._variables)
        rehearsal = Rehearsal(plan, [], None)
        follow(self._process, rehearsal, seconds, show)
        return rehearsal

    def _litter(self) -> list[str] | None:
        if self._process is None or self._process.poll() is not None:
            return None
        with contextlib.suppress(OSError):  # the job may have made a folder that nobody can read
            return _litter(self._clean, _written(self._layers))
        return None

    def _order(self, plan: Plan, seconds: float, show: Callable[[Report], None]) -> Rehearsal:
        litter = self._litter()
        if litter is None:
            parent = self._start(self._plan(takes_orders=True), seconds, show)
            if not parent.of_kind("ready"):
                return parent
            self._orders = parent.plan.folder("orders")
            self._clean = _written(self._layers)
        draft = self._orders.with_name("order")
        draft.write_text(json.dumps({"plan": asdict(plan), "litter": litter or []}))
        plan.log.touch()
        draft.rename(self._orders / str(len(os.listdir(self._orders))))
        rehearsal = Rehearsal(plan, [], None)
        assert self._process is not None
        follow(self._process, rehearsal, seconds, show)
        return rehearsal

    def run(self, seconds: float, show: Callable[[Report], None], **fields: Any) -> Rehearsal:
        """`fields` are the plan's. A shell script may do more than launch a job, so it is run anew each time."""
        is_launcher = _LAUNCHES_ONCE.fullmatch(os.path.basename(self._command[0]))
        rehearsal = (self._order if is_launcher else self._start)(self._plan(**fields), seconds, show)
        if not rehearsal.of_kind("done"):
            self.close()
        return rehearsal
