"""What the signals that ended ranks amount to: a cancelled job, a rank's own death, or a consequence."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING

from zerowatch._diagnose.ending import Ending

if TYPE_CHECKING:
    from zerowatch._diagnose.case import Case

_POLITE = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


def _was_told_to_stop(ending: Ending) -> bool:
    if ending.failure:
        saw_peer_go_first = ending.failure.is_consequence and not ending.by_launcher and -(ending.code or 0) in _POLITE
        return saw_peer_go_first or ending.failure.note["type"] == "KeyboardInterrupt"
    return ending.by_launcher or (ending.how == "signalled" and ending.code in _POLITE)


def was_cancelled(endings: list[Ending]) -> bool:
    """Every rank was told to stop from outside, and none had failed first."""
    told = [ending for ending in endings if _was_told_to_stop(ending)]
    others = [ending for ending in endings if not _was_told_to_stop(ending)]
    if all(ending.how == "completed" for ending in told):
        return False
    if not others:  # a launcher that signals all of its ranks was itself told to
        unprompted = [ending for ending in told if not ending.by_launcher and not ending.failure]
        return not unprompted or not any(ending.by_launcher for ending in told) or len(unprompted) > len(told) / 2
    is_cut_off = all(
        ending.by_launcher and ending.failure and ending.failure.is_consequence and ending.failure.symptom is None
        for ending in others
    )
    return is_cut_off and all(ending.by_launcher or ending.failure for ending in told)


def _is_own_death(case: Case, rank: int) -> bool:
    ending = case.endings[rank]
    if ending.how == "vanished":
        return bool(case.stalled) or len(case.ranks_that("vanished")) < len(case.endings)
    if ending.how != "signalled" or ending.by_launcher or case.is_cancelled:
        return False
    # gloo aborts on a mismatch, and NCCL's watchdog on a timeout.
    pending = case.alignment.pending
    has_waited = case.run.ranks[rank].status.get("idle", 0) >= 5 and (rank in pending or not pending)
    return ending.code != signal.SIGABRT or not (case.is_fork_recent or has_waited)


def killed_ranks(case: Case) -> list[int]:
    """Ranks that a signal ended, other than through the launcher or as the result of a stuck collective."""
    killed = [rank for rank in case.endings if _is_own_death(case, rank)]
    # Where nobody saw how a rank went, another's own error or clean end is the better explanation.
    if case.own_failures or case.is_fork_recent or not (case.failures or case.stalled):
        seen = [rank for rank in killed if case.endings[rank].how == "signalled"]
        return [rank for rank in seen if case.endings[rank].code != signal.SIGTERM or not case.failures]
    return killed
