"""Each module's entry and exit. This is the hot path: every line here runs thousands of times a step."""

from __future__ import annotations

import inspect
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from zerowatch._probes.coordinator import adopt_offload
from zerowatch._probes.probe import Probe
from zerowatch._probes.watch import Watch
from zerowatch._recording import format as fmt
from zerowatch._wrapping import hide_own_frame

probe = Probe("modules")


def _first_sight(watch: Watch, offload: Any, module: Any) -> int:
    adopt_offload(watch, offload)
    return watch.models.codes.get(id(module), 0)


def _begin_pass(watch: Watch) -> None:
    watch.depth = 0
    site, watch.pass_site = watch.pass_site, 0
    if not site:  # the engine's own forward has already cut the stream and found the site
        watch.recorder.cut()
        site = watch.sites.here()
    watch.last_pass = {"step": watch.recorder.step, "site": site}
    grad = sys.modules["torch"].is_grad_enabled()
    watch.recorder.emit(fmt.PASS | site << fmt.INDEX_SHIFT | grad << fmt.SIZE_SHIFT)


def _count_waiting(watch: Watch, offload: Any, seconds: float) -> None:
    """Without a complete trace nothing is prefetched, so the whole gather is waited for."""
    engine = watch.offloads.get(offload)
    if engine is not None and "COMPLETE" not in engine.trace_modes.values():
        watch.unprefetched_seconds += seconds
        summary = watch.recorder.summary
        summary["unprefetched_seconds"] = summary.get("unprefetched_seconds", 0) + seconds


def _entry(is_forward: bool) -> Callable[[Any], Callable[..., Any]]:
    graph_task, clock, this_thread = (
        sys.modules["torch"]._C._current_graph_task_id,
        time.perf_counter,
        threading.get_ident,
    )
    forward, backward, recompute = fmt.FORWARD, fmt.BACKWARD, fmt.RECOMPUTE

    def build(original: Any) -> Callable[..., Any]:
        def enter(*args: Any, **kwargs: Any) -> Any:
            watch = probe.watch
            if watch is None:
                return original(*args, **kwargs)
            try:
                offload, sub_module = (*args, *kwargs.values()) if kwargs else args
                code = watch.models.codes.get(id(sub_module)) or _first_sight(watch, offload, sub_module)
                if not is_forward:
                    watch.recorder.emit(code | backward)
                elif graph_task() != -1:
                    watch.recorder.emit(code | recompute)
                else:
                    if not watch.depth or code in watch.models.root_codes:
                        _begin_pass(watch)
                    watch.depth += 1
                    watch.recorder.emit(code | forward)
            except Exception as fault:
                probe.fail(fault)
            watch.in_fetch = this_thread()
            start = 0.0 if watch.is_all_prefetched else clock()
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                raise
            finally:
                if start and watch.carrying is not None:
                    probe.run(_count_waiting, args[0], clock() - start)
                watch.in_fetch, watch.carrying = 0, None

        return enter

    return build


def _exit(is_forward: bool) -> Callable[[Any], Callable[..., Any]]:
    graph_task = sys.modules["torch"]._C._current_graph_task_id
    forward_end, backward_end, recompute_end = fmt.FORWARD_END, fmt.BACKWARD_END, fmt.RECOMPUTE_END

    def build(original: Any) -> Callable[..., Any]:
        def leave(*args: Any, **kwargs: Any) -> Any:
            watch = probe.watch
            if watch is not None:
                try:
                    code = watch.models.codes.get(id(kwargs["sub_module"] if kwargs else args[1]), 0)
                    if not is_forward:
                        watch.recorder.emit(code | backward_end)
                    elif graph_task() != -1:
                        watch.recorder.emit(code | recompute_end)
                    else:
                        if watch.depth:
                            watch.depth -= 1
                        watch.recorder.emit(code | forward_end)
                except Exception as fault:
                    probe.fail(fault)
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                raise

        return leave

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
