"""Follows the numbers that a trainer logs, and notes what begins, lasts or ends in them that looks unhealthy."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from zerowatch._format import notes
from zerowatch._known import thresholds
from zerowatch._record.storage.recorder import Recorder

_NO_SPREAD = 1e-6  # the deviation of equal floats is not always 0
_NO_MARGIN = 1e-3
_FEWEST_KL_LOGS = 3  # each is a mean, which one outlier can lift
_MOST_DOUBTS = 32
_FUNCTION = re.compile(r"rewards/(.+?)(/mean|/std)?")
_EVALUATION_LOSS = re.compile(r"eval_(.*_)?loss")
# kind -> the steps after which it is noted, and after which it has lasted
_STEPS: dict[notes.DoubtKind, tuple[int, int]] = {
    "equal-rewards": (2, thresholds.UNREWARDED_STEPS),
    "constant-reward": (thresholds.STREAK_STEPS, thresholds.UNREWARDED_STEPS),
    "cut-off": (thresholds.STREAK_STEPS, thresholds.UNREWARDED_STEPS),
    "margin": (thresholds.STREAK_STEPS, thresholds.UNREWARDED_STEPS),
    "kl": (3, thresholds.KL_STEPS),
    "evaluation-loss": (0, 0),
}
_MAY_BEGIN_LATER = ("kl", "evaluation-loss")  # the others count only if they have held from the first log


class _Sign(NamedTuple):
    what: notes.DoubtKind
    names: list[str]
    value: float | None
    is_there: bool


def _reward_signs(values: dict[str, float]) -> Iterator[_Sign]:
    functions = list(dict.fromkeys(found[1] for name in values if (found := _FUNCTION.fullmatch(name))))
    # Before TRL logged the first of these, the second was taken within each group.
    if "frac_reward_zero_std" in values:
        yield _Sign("equal-rewards", functions, values["reward"], values["frac_reward_zero_std"] == 1)
    elif "reward_std" in values:
        yield _Sign("equal-rewards", functions, values["reward"], values["reward_std"] < _NO_SPREAD)
    for name in functions:
        if (spread := values.get(f"rewards/{name}/std")) is not None:
            yield _Sign("constant-reward", [name], values.get(f"rewards/{name}/mean"), spread < _NO_SPREAD)
    if "completions/clipped_ratio" in values:
        yield _Sign("cut-off", [], values.get("completions/max_length"), values["completions/clipped_ratio"] == 1)
    if math.isfinite(values.get("kl", math.nan)):
        yield _Sign("kl", [], values["kl"], values["kl"] > thresholds.HIGH_KL)


def _signs(values: dict[str, float]) -> Iterator[_Sign]:
    if "reward" in values:  # KTO's kl is that of a whole sequence
        yield from _reward_signs(values)
    if "rewards/margins" in values:
        yield _Sign("margin", [], values["rewards/margins"], abs(values["rewards/margins"]) < _NO_MARGIN)
    for name in filter(_EVALUATION_LOSS.fullmatch, values):
        yield _Sign("evaluation-loss", [name], values[name], not math.isfinite(values[name]))


class Doubts:
    """Of one call to `train`."""

    def __init__(self, recorder: Recorder, site: int) -> None:
        self._recorder = recorder
        self._site = site
        self._first_step = self._logged_step = recorder.step
        self._open: dict[object, notes.Doubt] = {}
        self._noted: dict[object, notes.Doubt] = {}
        self._disproved: set[object] = set()
        self._logs: Counter[object] = Counter()  # that have shown each open one
        self._count = 0

    def _note(self, key: object, doubt: notes.Doubt) -> None:
        if self._count < _MOST_DOUBTS * (2 if doubt.is_lasting else 1):
            self._count += 1
            self._noted[key] = doubt
            self._recorder.note(doubt, pin=object())

    def _follow(self, key: object, sign: _Sign) -> None:
        may_begin_later = sign.what in _MAY_BEGIN_LATER
        if not sign.is_there:
            self._open.pop(key, None)
            del self._logs[key]
            if not may_begin_later:
                self._disproved.add(key)
            if noted := self._noted.pop(key, None):
                self._recorder.note(replace(noted, has_ended=True), pin=object())
            return
        since = self._logged_step if may_begin_later else self._first_step
        new = notes.Doubt(site=self._site, what=sign.what, since_step=since, names=sign.names, value=sign.value)
        doubt = self._open.setdefault(key, new)
        self._logs[key] += 1
        if sign.value != doubt.value:
            doubt.value = sign.value if may_begin_later else None  # a value stands only for one that never changed
        steps = self._recorder.step - doubt.since_step
        noted_after, lasting_after = _STEPS[sign.what]
        doubt.is_lasting = steps >= lasting_after and (sign.what != "kl" or self._logs[key] >= _FEWEST_KL_LOGS)
        noted = self._noted.get(key)
        is_news = (
            noted is None or noted.is_lasting != doubt.is_lasting or (noted.value is None) != (doubt.value is None)
        )
        if steps >= noted_after and is_news:
            self._note(key, replace(doubt))

    def add(self, values: dict[str, float]) -> None:
        for sign in _signs(values):
            key = (sign.what, *sign.names) if sign.what != "equal-rewards" else sign.what
            if key not in self._disproved:
                self._follow(key, sign)
        if "loss" in values:
            self._logged_step = self._recorder.step
