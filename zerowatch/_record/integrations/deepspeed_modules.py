"""Each module's entry and exit. This is the hot path, and core/compiled.c has its usual case again."""

from __future__ import annotations

import inspect
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from zerowatch._format import layout
from zerowatch._format.parts import PassStart
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import hide_own_frame
from zerowatch._record.tracking.context import Context


class Modules:
    def __init__(self, context: Context) -> None:
        self._sites = context.sites
        self.recorder = context.recorder
        self.engines = context.engines
        self.passes = context.passes
        self.tracer = context.tracer
        self.codes = context.models.codes
        self.root_codes = context.models.root_codes
        self.clock = context.clock
        self.unprefetched_seconds = 0.0

    def adopt(self, offload: Any, module: Any) -> int:
        self.engines.adopt_offload(offload)
        return self.codes.get(id(module), 0)

    def begin_pass(self) -> None:
        passes = self.passes
        site = passes.next_site
        self.tracer.depth = passes.next_site = 0
        self.tracer.may_recompute = False
        if not site:  # else the engine's own forward has already cut the stream and found the site
            self.recorder.cut()
            site = self._sites.here()
        passes.latest = PassStart(step=self.recorder.step, site=site)
        grad = sys.modules["torch"].is_grad_enabled()
        self.recorder.emit(layout.PASS | site << layout.INDEX_SHIFT | grad << layout.SIZE_SHIFT)

    def end_fetch(self, outer: str) -> None:
        self.clock.switch(outer)

    def count_waiting(self, offload: Any, seconds: float) -> None:
        """Without a complete trace nothing is prefetched, so the whole gather is waited for."""
        engine = self.engines.by_offload.get(offload)
        if engine is not None and not engine.prefetches:
            self.unprefetched_seconds += seconds
            self.recorder.summary.unprefetched_seconds += seconds


probe = Probe("modules", Modules)


def _on_wait(offload: Any, seconds: float) -> None:
    probe.run(Modules.count_waiting, offload, seconds)


def _entry(is_forward: bool) -> Callable[[Any], Callable[..., Any]]:
    graph_task = sys.modules["torch"]._C._current_graph_task_id
    clock = time.perf_counter
    this_thread = threading.get_ident
    forward = layout.FORWARD
    backward = layout.BACKWARD
    recompute = layout.RECOMPUTE

    def build(original: Any) -> Callable[..., Any]:
        def enter(*args: Any, **kwargs: Any) -> Any:
            state = probe.state
            if state is None:
                return original(*args, **kwargs)
            outer = None
            tracer = state.tracer
            try:
                offload, sub_module = (*args, *kwargs.values()) if kwargs else args
                code = state.codes.get(id(sub_module)) or state.adopt(offload, sub_module)
                if not is_forward:
                    tracer.may_recompute = True
                    state.recorder.emit(code | backward)
                elif (not tracer.depth or tracer.may_recompute) and graph_task() != -1:
                    state.recorder.emit(code | recompute)
                else:
                    if not tracer.depth or code in state.root_codes:
                        state.begin_pass()
                    tracer.depth += 1
                    state.recorder.emit(code | forward)
                if tracer.times_fetches:
                    outer = state.clock.begin("weights")
            except Exception as fault:
                probe.fail(fault)
            tracer.fetching_thread = this_thread()
            start = 0.0 if tracer.do_all_prefetch else clock()
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                raise
            finally:
                if start and tracer.fetched is not None:
                    _on_wait(args[0], clock() - start)
                tracer.fetching_thread = 0
                tracer.fetched = None
                if outer:
                    probe.run(Modules.end_fetch, outer)

        return probe.shortcut("enter", enter, original, is_forward=is_forward, graph_task=graph_task, on_wait=_on_wait)

    return build


def _exit(is_forward: bool) -> Callable[[Any], Callable[..., Any]]:
    graph_task = sys.modules["torch"]._C._current_graph_task_id
    forward_end = layout.FORWARD_END
    backward_end = layout.BACKWARD_END
    recompute_end = layout.RECOMPUTE_END

    def build(original: Any) -> Callable[..., Any]:
        def leave(*args: Any, **kwargs: Any) -> Any:
            state = probe.state
            if state is not None:
                try:
                    code = state.codes.get(id(kwargs["sub_module"] if kwargs else args[1]), 0)
                    tracer = state.tracer
                    if not is_forward:
                        state.recorder.emit(code | backward_end)
                    elif (not tracer.depth or tracer.may_recompute) and graph_task() != -1:
                        state.recorder.emit(code | recompute_end)
                    else:
                        if tracer.depth:
                            tracer.depth -= 1
                        state.recorder.emit(code | forward_end)
                except Exception as fault:
                    probe.fail(fault)
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                raise

        return probe.shortcut("leave", leave, original, is_forward=is_forward, graph_task=graph_task)

    return build


@probe.on_import("deepspeed.runtime.zero.parameter_offload")
def _attach(module: Any) -> None:
    for direction in ("forward", "backward"):
        for moment, wrapper in (("pre", _entry), ("post", _exit)):
            name = f"{moment}_sub_module_{direction}_function"
            # The wrappers take their arguments by position, so they must be the right ones.
            if list(inspect.signature(getattr(module.DeepSpeedZeRoOffload, name)).parameters) != ["self", "sub_module"]:
                raise TypeError(f"{name} takes other arguments")
            probe.replace(module.DeepSpeedZeRoOffload, name, wrapper(direction == "forward"))
