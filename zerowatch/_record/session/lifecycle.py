"""One session per process: decides whether it is a rank, a launcher or a helper, and starts what that needs."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from zerowatch._console import say
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.session.identity import Place, launched_rank
from zerowatch._record.session.inheritance import forget_other_job
from zerowatch._settings import PARENT, RAISE

if TYPE_CHECKING:
    from zerowatch._record.session.launcher import LauncherSession
    from zerowatch._record.session.rank import RankSession

_rank: RankSession | None = None
_launcher: LauncherSession | None = None
_armed = False
_gave_up = False


def install() -> None:
    """Asked for by name, so this process records whatever its parent is."""
    _contained(_arm)
    _contained(lambda: _open(was_asked_for=True))


def arm() -> None:
    """For a process that will fork ranks: the probes attach as libraries are imported, and nothing records yet."""
    _contained(_arm)


def on_torch_import() -> None:
    _contained(_arm)
    _contained(forget_other_job)
    is_one_liner = sys.orig_argv[1:2] == ["-c"] and launched_rank() is None
    if PARENT not in os.environ and not is_one_liner:
        _contained(_open)


def on_early_failure(error: BaseException) -> None:
    _contained(forget_other_job)
    if _rank is None and PARENT not in os.environ:
        install()
        if _rank is not None:
            _contained(functools.partial(_rank.ending.record_fatal, error))


def become_launcher() -> None:
    _contained(_open_launcher)


def _wake(reason: str) -> None:
    """A child of a recording process stays dormant until it acts as a rank, as a Ray actor or `mp.spawn` does."""
    if reason != "process-group":
        _contained(_open)
    elif _rank is not None:
        _contained(_correct_place)
    elif os.environ.get(PARENT) != "rank":  # vLLM's workers form groups too
        _contained(lambda: _open(_place_in_torch(is_late=False)))


def _place_in_torch(is_late: bool) -> Place | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return Place(distributed.get_rank(), distributed.get_world_size(), is_late)
    return None


def _correct_place() -> None:
    """A process that seemed to be alone has joined a job: it started the other ranks, or set RANK itself."""
    global _rank
    place = _place_in_torch(is_late=False)
    if _rank is not None and place is not None and _rank.header.world == 1 < place.world:
        _rank.abandon()
        _rank = None
        _open(place._replace(is_leader=place.rank == 0))


def _contained(action: Callable[[], object]) -> None:
    global _gave_up
    if _gave_up:
        return
    try:
        action()
    except Exception as error:
        raise_if_interruption(error)
        if os.environ.get(RAISE) and not isinstance(error, OSError):
            raise
        _gave_up = True
        say(f"cannot record this process ({error}); the job goes on. ZEROWATCH_DIR chooses another folder.")


def _arm() -> None:
    global _armed
    if _armed:
        return
    _armed = True
    from zerowatch._record.hooks.probe import Probe
    from zerowatch._record.integrations import launchers, torch_compile
    from zerowatch._record.session.probes import PROBES

    Probe.wake = staticmethod(_wake)
    for probe in PROBES:
        probe.arm()
    launchers.arm(become_launcher)
    torch_compile.arm()
    os.register_at_fork(after_in_child=_forget_parent)


def _open(place: Place | None = None, was_asked_for: bool = False) -> None:
    global _rank
    if _rank is None and _launcher is None:
        from zerowatch._record.session.rank import RankSession

        _rank = RankSession(place or _place_in_torch(is_late=True), was_asked_for)


def _open_launcher() -> None:
    global _launcher, _rank
    if _launcher is not None:
        return
    if _rank is not None:  # a program such as `trl` imports torch first, and launches later
        _rank.abandon()
        _rank = None
    from zerowatch._record.session.launcher import LauncherSession

    _launcher = LauncherSession()


def _forget_parent() -> None:
    """A fork inherits the parent's mapped rings, and must not write to them."""
    global _rank, _launcher
    if _rank is not None:
        _rank.disown()
    _rank = _launcher = None
