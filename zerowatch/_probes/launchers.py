"""Notices a process that starts ranks although its command line did not look like a launcher's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from zerowatch._imports import when_imported

_ENTRY_POINTS = {"torch.distributed.launcher.api": "launch_agent", "accelerate.commands.launch": "launch_command"}


def arm(become_launcher: Callable[[], None]) -> None:
    def attach(name: str, module: Any) -> None:
        original = getattr(module, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def launch(*args: Any, **kwargs: Any) -> Any:
            # Given a function and not a command, torch forks ranks, whose ends cannot be seen from here.
            if not any(map(callable, args)):
                become_launcher()
            return original(*args, **kwargs)

        setattr(module, name, launch)

    for module, name in _ENTRY_POINTS.items():
        when_imported(module, functools.partial(attach, name))
