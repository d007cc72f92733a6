"""What the signals that ended ranks amount to: a cancelled job, a rank's own death, or a consequence."""

from __future__ import annotations

import signal

from zerowatch._diagnose.model.endings.ending import Ending
from zerowatch._diagnose.model.states import RankStates

_POLITE = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_NEVER_A_CONSEQUENCE = (signal.SIGKILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


def _was_told_to_stop(ending: Ending) -> bool:
    if ending.failure:
        saw_peer_go_first = ending.failure.is_consequence and not ending.by_launcher and -(ending.code or 0) in _POLITE
        return saw_peer_go_first or ending.failure.note.type == "KeyboardInterrupt"
    return ending.by_launcher or (ending.how == "signalled" and ending.code in _POLITE)


def _were_cut_off(others: list[Ending], told: list[Ending], has_launcher: bool) -> bool:
    # A rank can lose its connection to a peer that got the signal a moment sooner.
    is_cut_off = all(
        ending.failure and ending.failure.is_consequence and ending.failure.symptom is None for ending in others
    )
    if not has_launcher:
        return is_cut_off and len(told) >= len(others) and not any(ending.failure for ending in told)
    are_all_signalled = all(ending.by_launcher for ending in others)
    return is_cut_off and are_all_signalled and all(ending.by_launcher or ending.failure for ending in told)


def was_cancelled(states: RankStates) -> bool:
    """Every rank was told to stop from outside, and none had failed first."""
    if states.timed_out:
        return False
    endings = list(states.endings.values())
    told = [ending for ending in endings if _was_told_to_stop(ending)]
    others = [ending for ending in endings if not _was_told_to_stop(ending)]
    if all(ending.how == "completed" for ending in told):
        return False
    if all(ending.by_launcher or ending.failure for ending in told):  # a rank that had finished needs no signal
        others = [ending for ending in others if ending.how != "completed"]
    if not others:  # a launcher that signals all of its ranks was itself told to
        unprompted = [ending for ending in told if not ending.by_launcher and not ending.failure]
        return not unprompted or not any(ending.by_launcher for ending in told) or len(unprompted) > len(told) / 2
    return _were_cut_off(others, told, bool(states.run.launchers))


def _outlived_the_wait(states: RankStates, rank: int) -> bool:
    """It was still there, and stuck, when the others gave up. What ended it afterwards is beside the point."""
    waits = [states.wait(other).seconds for other in states.timed_out if other != rank]
    return bool(waits) and states.wait(rank).seconds >= 0.8 * min(waits)


def _is_own_death(states: RankStates, rank: int) -> bool:
    ending = states.endings[rank]
    if ending.how not in ("signalled", "vanished") or ending.by_launcher:
        return False
    if ending.code in _NEVER_A_CONSEQUENCE:
        return True
    if rank in states.timed_out or _outlived_the_wait(states, rank) or not states.is_whole:
        return False
    # With no launcher, a scheduler stops the rest of a job once one rank has failed, and gloo aborts on a mismatch.
    if states.is_divergence_recent or (states.own_failures and ending.code != signal.SIGABRT):
        return False
    if ending.how == "vanished":
        return bool(states.stalled or states.failures or states.ranks_that("signalled", "exited"))
    return ending.code not in _POLITE or not states.ranks_that("exited")


def _precedence(ending: Ending) -> int:
    """NCCL's watchdog aborts a rank whose peer has died, and a scheduler then stops those that are left."""
    if ending.code in _POLITE:
        return 2
    return 1 if ending.code == signal.SIGABRT else 0


def killed_ranks(states: RankStates) -> list[int]:
    """Ranks that a signal ended, other than through the launcher or as the result of another rank's trouble."""
    killed = [rank for rank in states.endings if _is_own_death(states, rank)]
    if states.alignment.is_asynchronous and states.own_failures:
        killed = [rank for rank in killed if states.endings[rank].code != signal.SIGABRT]
    seen = [rank for rank in killed if states.endings[rank].code not in (None, *_POLITE)]
    if seen and not states.alignment.is_asynchronous:  # where nobody saw how a rank went, the others explain more
        killed = seen
    first = min((_precedence(states.endings[rank]) for rank in killed), default=0)
    return [rank for rank in killed if _precedence(states.endings[rank]) == first]
