"""Each step's time, by part, and its memory."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from zerowatch._format import notes
from zerowatch._format.series import USAGE, StepUsage
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import hide_own_frame
from zerowatch._record.tracking.clock import DeviceClock, Seconds
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.ledger import take_ledger
from zerowatch._record.tracking.memory import Levels
from zerowatch._record.tracking.phases import Finish

# On a GPU it takes two events for each module to see the waits for weights, so only some steps have them.
_FIRST_DETAILED_STEPS = range(3, 11)
_DETAIL_EVERY = 256
_STEPS_WITH_LEDGER = 2  # an optimizer makes its state in its first step


class _EndedStep(NamedTuple):
    step: int
    time: float
    is_whole: bool
    has_fetches: bool
    levels: Levels


class Usage:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.clock = context.clock
        self.tracer = context.tracer
        self.phases = context.phases
        self._is_started = False
        self._steps = self._phases_begun = 0
        context.recorder.on_step = lambda step: probe.run(Usage.end_step, step)

    def on_engine_built(self, number: int, site: int, engine: Any) -> None:
        state = self._context.engines.by_engine.get(engine)
        if self._is_started or state is None or not state.trains:
            return
        self._is_started = True
        self._phases_begun = self.phases.begun
        self.clock.take()
        if engine.device.type == "cuda":
            self.clock.device = DeviceClock(engine.device, self.clock.part)
            probe.replace(sys.modules["torch.distributed"].Work, "wait", _marked_wait)
        elif engine.device.type == "cpu":  # elsewhere a wait only orders streams
            self.tracer.timed_thread = threading.get_ident()
            probe.replace(sys.modules["torch.distributed"].Work, "wait", _timed_wait)
        self._note_states()

    def _note_states(self) -> None:
        self._context.recorder.note(notes.States(ledger=take_ledger(self._context)), pin=self._steps)

    def end_step(self, step: int, is_whole: bool = True) -> None:
        clock = self.clock
        footprint = self._context.footprint
        has_worked = self.phases.begun > self._phases_begun
        seconds = clock.take()
        self._phases_begun = self.phases.begun
        if not (self._is_started and has_worked):  # the count has jumped, as after a load
            return
        ended = _EndedStep(step, time.time(), is_whole, self.tracer.times_fetches, footprint.levels)
        if clock.device is None:
            self._write(ended, seconds, is_device_clock=False)
        else:
            clock.device.mark(clock.part, ended)
            for earlier, on_device in clock.device.take_finished_steps():
                self._write(earlier, on_device, is_device_clock=True)
            coming = self._steps + 1
            self.tracer.times_fetches = coming in _FIRST_DETAILED_STEPS or coming % _DETAIL_EVERY == 0
        self._steps += 1
        if is_whole:
            if self._steps == _STEPS_WITH_LEDGER:
                self._note_states()
            footprint.end_step(step)

    def close(self) -> None:
        """No event is recorded at the exit: the device may have failed."""
        if self.clock.device is None:
            self.end_step(self._context.recorder.step, is_whole=False)
            return
        for earlier, on_device in self.clock.device.take_finished_steps():
            self._write(earlier, on_device, is_device_clock=True)

    def _write(self, ended: _EndedStep, seconds: Seconds, is_device_clock: bool) -> None:
        levels = ended.levels
        has_waits = bool(self.tracer.timed_thread)
        row = StepUsage(
            ended.step,
            ended.time,
            is_device_clock,
            ended.is_whole,
            seconds["data"],
            seconds["forward"],
            seconds["backward"],
            seconds["optimizer"],
            seconds["generation"],
            seconds["evaluation"],
            seconds["saving"],
            seconds["other"],
            seconds["weights"] if has_waits or ended.has_fetches else None,
            seconds["reducing"],
            seconds["collectives"] if has_waits or is_device_clock else None,
            seconds["generation_waiting"] if has_waits else None,
            seconds["pause_waiting"] if has_waits else None,
            levels.host or None,
            levels.device,
            levels.reserved,
            levels.retries,
        )
        self._context.recorder.append(USAGE, row)

    def begin_collective(self) -> str | None:
        return self.clock.begin_collective()

    def end_collective(self, outer: str) -> None:
        self.clock.switch(outer)

    def reduce_last_bucket(self, *_: Any, **__: Any) -> Finish | None:
        """Backward is over, and the rank waits for what is still being reduced."""
        outer = self.clock.begin("reducing") if self.clock.device else None
        if outer is None:
            return None

        def finish(_: BaseException | None) -> None:
            self.clock.switch(outer)

        return finish


probe = Probe("usage", Usage)
events.engine_built.subscribe(probe, Usage.on_engine_built)


def _timed_wait(original: Any) -> Callable[..., Any]:
    now = time.perf_counter
    this_thread = threading.get_ident

    # pybind11 tells an override from the base method by this name and its first argument.
    def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
        start = now()
        try:
            result = original(work, *args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        state = probe.state
        if state is not None and (tracer := state.tracer).timed_thread == this_thread():
            if tracer.fetching_thread or tracer.is_in_gather:
                tracer.waited_for_weights += now() - start
            else:
                tracer.waited_otherwise += now() - start
        return result

    return probe.shortcut("wait", wait, original, owner=sys.modules["torch.distributed"].Work)


def _marked_wait(original: Any) -> Callable[..., Any]:
    """On a GPU the call returns at once, and it is the stream that waits."""

    def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
        outer = probe.run(Usage.begin_collective)
        try:
            return original(work, *args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise
        finally:
            if outer:
                probe.run(Usage.end_collective, outer)

    return wait


@probe.on_import("deepspeed.runtime.zero.stage3")
def _attach(module: Any) -> None:
    probe.wrap(
        module.DeepSpeedZeroOptimizer_Stage3, "independent_gradient_partition_epilogue", Usage.reduce_last_bucket
    )
