"""Takes back what was said of a job that stood still, if the job goes on."""

from __future__ import annotations

import time

from zerowatch._console import say

_SURVIVAL_SECONDS = 5  # NCCL frees a rank that has timed out, which then runs on for a moment before it aborts


class Withdrawal:
    def __init__(self) -> None:
        self._is_due = False
        self._resumed: float | None = None
        self._is_moving = True

    def on_verdict(self) -> None:
        """This rank's helper has printed one."""
        self._is_due = True
        self._resumed = time.monotonic() if self._is_moving else None

    def on_idle(self, idle: float) -> None:
        """At each tick of the watchdog. `idle` is 0 after progress."""
        self._is_moving = not idle
        if self._is_due and self._is_moving:
            self._resumed = self._resumed or time.monotonic()
            if time.monotonic() - self._resumed >= _SURVIVAL_SECONDS:
                self.withdraw()

    def withdraw(self) -> None:
        if self._is_due:
            self._is_due = False
            say(
                "progress has resumed, so the note above is withdrawn, and any error in it. ZEROWATCH_STALL sets how "
                "many seconds count as a stall."
            )
