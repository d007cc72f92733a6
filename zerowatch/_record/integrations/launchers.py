"""Notices a process that starts ranks although its command line did not look like a launcher's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from zerowatch._imports import when_imported
from zerowatch._record.hooks.wrapping import around, disguise

_ENTRY_POINTS = {"torch.distributed.launcher.api": "launch_agent", "accelerate.commands.launch": "launch_command"}


def arm(become_launcher: Callable[[], None]) -> None:
    def before_launch(*args: Any, **_: Any) -> None:
        # Given a function and not a command, torch forks ranks, whose ends cannot be seen from here.
        if not any(map(callable, args)):
            become_launcher()

    def attach(name: str, module: Any) -> None:
        if original := getattr(module, name, None):
            setattr(module, name, disguise(around(original, before_launch), original))

    for module, name in _ENTRY_POINTS.items():
        when_imported(module, functools.partial(attach, name))
