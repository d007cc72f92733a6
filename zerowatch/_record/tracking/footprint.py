"""The peak of each part of a step, and memory that grows until it will run out."""

from __future__ import annotations

import math
from collections import Counter, deque

from zerowatch._format import notes
from zerowatch._format.parts import Pool
from zerowatch._known.growth import SteadyGrowth, follows_inputs, steady_growth
from zerowatch._known.thresholds import GROWTH_STEPS, TRACED_STEPS, WARM_UP_STEPS
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.clock import PAUSES
from zerowatch._record.tracking.memory import Levels, Memory

_NOTED_RISE = 1.02
_RECENT_POINTS = 32
_MOST_POINTS = 128
_CHECKED_RISE = 16 << 20
_LEAST_GROWTH = 64 << 20
# Of the room that there was: with the job's last step known to lie beyond the end of memory, and with it unknown.
_SHARE_IF_DOOMED = 0.03
_SHARE_OTHERWISE = 0.1
_PASSES = ("forward", "backward", "optimizer")
_Stretch = tuple[str, int, int]  # a part of a step, and the sites of the calls before and after it


class _History:
    """One pool's level after each step."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, int]] = deque(maxlen=_RECENT_POINTS)
        self._thinned: list[tuple[int, int]] = []
        self._count = -WARM_UP_STEPS
        self._stride = 1
        self._checked_level = 0

    def add(self, step: int, level: int) -> SteadyGrowth | None:
        self._count += 1
        if self._count <= 0:
            return None
        self._recent.append((step, level))
        if self._count % self._stride == 0:
            self._thinned.append((step, level))
            if len(self._thinned) >= _MOST_POINTS:
                self._thinned = self._thinned[1::2]
                self._stride = 2 * self._stride
        if level < self._checked_level + _CHECKED_RISE:
            return None
        self._checked_level = level
        for points in (self._thinned, self._recent):
            steps, levels = zip(*points, strict=True)
            if growth := steady_growth(steps, levels, GROWTH_STEPS):
                return growth
        return None


class Footprint:
    def __init__(self, recorder: Recorder, memory: Memory) -> None:
        self._recorder = recorder
        self._memory = memory
        self.levels = memory.levels()  # the latest
        self.last_step: int | None = None  # if a trainer knows it
        self.largest_batches: deque[tuple[int, int]] = deque(maxlen=4096)  # the step and elements of each
        self.traced_steps = 0  # while growth is being placed, memory is read at both ends of every part
        self._peaks: dict[tuple[str, Pool], int] = {}
        self._histories: dict[Pool, _History] = {"device": _History(), "host": _History()}
        self._suspect: tuple[Pool, SteadyGrowth] | None = None
        self._site = 0
        self._gains: dict[Pool, Counter[_Stretch]] = {"device": Counter(), "host": Counter()}

    def read(self, part: str, site: int) -> Levels:
        """`part` has just ended, at the call that `site` names."""
        before = self.levels
        now = self.levels = self._memory.levels()
        self._note_peak(part, "host", now.resident, now.host_peak, before.host_peak)
        if now.device is not None:
            self._note_peak(part, "device", now.device, now.device_peak or 0, before.device_peak or 0)
        if self.traced_steps or part in PAUSES:
            stretch = (part, self._site, site) if part == "other" else (part, site, 0)
            self._gains["host"][stretch] += now.host - before.host
            self._gains["device"][stretch] += (now.device or 0) - (before.device or 0)
        self._site = site
        return now

    def _note_peak(self, part: str, pool: Pool, level: int, peak: int, peak_before: int) -> None:
        is_exact = peak > peak_before
        size = max(peak, level) if is_exact else level
        if size > _NOTED_RISE * self._peaks.get((part, pool), 0):
            self._peaks[part, pool] = size
            note = notes.Peak(part=part, pool=pool, size=size, is_exact=is_exact)
            self._recorder.note(note, pin=(part, pool, round(math.log(size, _NOTED_RISE))))

    def _room(self, pool: Pool) -> int | None:
        return self._memory.room(pool, self.levels)

    def _is_threat(self, pool: Pool, growth: SteadyGrowth, step: int) -> bool:
        if growth.total < _LEAST_GROWTH or follows_inputs(growth, step, self.largest_batches):
            return False
        room = self._room(pool)
        if room is None:
            return False
        share = growth.total / (growth.total + room)
        if self.last_step is None:
            return share >= _SHARE_OTHERWISE
        return share >= _SHARE_IF_DOOMED and step + room / growth.per_step < self.last_step

    def end_step(self, step: int) -> None:
        if self._suspect:
            self.traced_steps -= 1
            if not self.traced_steps:
                self._note_growth(*self._suspect)
        for pool, history in self._histories.items():
            level = self.levels.host if pool == "host" else self.levels.device
            growth = None if level is None else history.add(step, level)
            if growth and not self._suspect and self._is_threat(pool, growth, step):
                self._suspect = (pool, growth)
                self.traced_steps = TRACED_STEPS

    def _place(self, gains: Counter[_Stretch], growth: SteadyGrowth) -> _Stretch | None:
        """Forward gains what backward frees, so the passes count together."""
        shares: dict[_Stretch, float] = {}
        passes = ("passes", next((site for part, site, _ in gains if part == "forward"), 0), 0)
        for stretch, gain in gains.items():
            key = passes if stretch[0] in _PASSES else stretch
            expected = growth.total if stretch[0] in PAUSES else TRACED_STEPS * growth.per_step
            shares[key] = shares.get(key, 0) + gain / expected
        likeliest = max(shares, key=shares.__getitem__, default=None)
        return likeliest if likeliest and shares[likeliest] > 0.5 else None

    def _note_growth(self, pool: Pool, growth: SteadyGrowth) -> None:
        self._suspect = None
        gains = self._gains[pool]
        place = self._place(gains, growth)
        for stretch in [stretch for stretch in gains if stretch[0] not in PAUSES]:
            del gains[stretch]
        del self._histories[pool]
        note = notes.Growth(
            site=place[1] if place else 0,
            pool=pool,
            since_step=growth.since_step,
            per_step=math.ceil(growth.per_step),
            room=self._room(pool) or 0,
            part=place[0] if place else None,
            next_site=place[2] if place else 0,
        )
        self._recorder.note(note, pin=pool)
