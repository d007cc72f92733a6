"""The parameter coordinator's trace mode, and the removal and registration of its hooks."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

from zerowatch._probes.models import deepspeed_id
from zerowatch._probes.probe import Finish, Probe
from zerowatch._probes.tensors import as_ranges
from zerowatch._probes.watch import EngineState, Watch
from zerowatch._recording import format as fmt
from zerowatch._recording.format import Facts
from zerowatch._wrapping import hide_own_frame

probe = Probe("coordinator")
_PRIVATE = "_PartitionedParameterCoordinator__"


@dataclass
class _Trace:
    engine: EngineState
    name: str
    began: Facts | None = None  # where the trace now held began to be recorded
    registrations: int = 0  # since then


def adopt_offload(watch: Watch, offload: Any) -> EngineState:
    """DeepSpeed's hook owner stands for its engine, which may not be fully built yet."""
    return watch.offloads.get(offload) or watch.offloads.put(
        offload, EngineState(next(watch.engine_numbers), watch.models.adopt(offload.module).number)
    )


def sample_hooks(watch: Watch) -> None:
    """Hook removal has no method to wrap, so the count is looked at wherever it may have changed."""
    for offload, engine in watch.offloads.items():
        count = len(vars(offload).get("forward_hooks", ()))
        if engine.hooks and not count:
            site = watch.sites.here()
            watch.recorder.note("hooks-removed", {"engine": engine.number, "site": site}, pin=(engine.number, site))
        engine.hooks = count


def _coordinators(watch: Watch) -> list[tuple[Any, _Trace]]:
    for offload, engine in watch.offloads.items():
        attributes = vars(offload)  # not the getter: up to 0.15.3 it creates a coordinator
        lazy = {"train" if key else "eval": value for key, value in attributes.get("param_coordinators", {}).items()}
        for name, coordinator in {"main": attributes.get("param_coordinator"), **lazy}.items():
            if coordinator is not None and watch.traces.get(coordinator) is None:
                watch.traces.put(coordinator, _Trace(engine, name))
    return watch.traces.items()


def _trace_of(watch: Watch, coordinator: Any) -> _Trace | None:
    if watch.traces.get(coordinator) is None:
        _coordinators(watch)
    return watch.traces.get(coordinator)


def _mode(coordinator: Any) -> str:
    return str(getattr(coordinator, f"{_PRIVATE}trace_mode").name)


def _order(coordinator: Any) -> Any:
    return getattr(coordinator, f"{_PRIVATE}submodule_order")


def _note_mode(watch: Watch, trace: _Trace, mode: str, facts: Facts) -> None:
    trace.engine.trace_modes[trace.name] = mode
    watch.is_all_prefetched = all("COMPLETE" in engine.trace_modes.values() for _, engine in watch.offloads.items())
    facts.update(engine=trace.engine.number, coordinator=trace.name, mode=mode)
    watch.recorder.note("trace", facts, pin=(trace.engine.number, mode, facts["by"], facts.get("site")))


def _reset_step(watch: Watch, coordinator: Any, *_: Any, **__: Any) -> Finish | None:
    trace, before = _trace_of(watch, coordinator), _mode(coordinator)
    if trace is None or before == trace.engine.trace_modes.get(trace.name) == "COMPLETE":
        return None
    # A failing reset_step consumes its own evidence, so look first.
    steps_by_id = getattr(coordinator, f"{_PRIVATE}step_id_module_fetched_for")
    order = _order(coordinator) if before == "RECORD" else ()
    calls = Counter(map(deepspeed_id, order))
    lost = [module for module in order if len(steps_by_id.get(deepspeed_id(module), ())) < calls[deepspeed_id(module)]]
    if lost:
        facts = {"engine": trace.engine.number, "lost": len(lost), "modules": _indexes(watch, lost)}
        watch.recorder.note("trace-unreadable", facts, pin=trace.engine.number)

    def finish(error: BaseException | None) -> None:
        mode = _mode(coordinator)
        if error is None and mode != trace.engine.trace_modes.get(trace.name):
            site = watch.pass_site or watch.sites.here()
            if mode == "RECORD":
                trace.began = {"step": watch.recorder.step, "site": site, "phases": watch.open_phase_names()}
                trace.registrations = 0
            _note_mode(watch, trace, mode, {"by": "reset_step", "site": site, "length": len(_order(coordinator))})

    return finish


def _indexes(watch: Watch, modules: Any) -> list[int]:
    return list(dict.fromkeys(watch.models.index_of(module) for module in modules[:16]))[:8]


def _invalidate(watch: Watch, coordinator: Any, *_: Any, **__: Any) -> None:
    trace = _trace_of(watch, coordinator)
    if trace is None or _mode(coordinator) == "INVALID":
        return
    order, position = _order(coordinator), getattr(coordinator, f"{_PRIVATE}step_id")
    facts = {
        "by": sys._getframe(3).f_code.co_name,
        "site": watch.sites.here(),
        "length": len(order),
        "expected": watch.models.index_of(order[position]) if position < len(order) else None,
        "began": trace.began,
        "registrations": trace.registrations,
        "grad": sys.modules["torch"].is_grad_enabled(),
        "phases": watch.open_phase_names(),
    }
    watch.traces_dropped += facts["by"] == "trace_prologue"
    _note_mode(watch, trace, "INVALID", facts)


def _register(watch: Watch, offload: Any, module: Any) -> Finish:
    engine = adopt_offload(watch, offload)
    model = watch.models.adopt(module)
    sample_hooks(watch)
    site = watch.sites.here()
    ids_before = {
        id(coordinator): [deepspeed_id(recorded) for recorded in _order(coordinator)]
        for coordinator, _ in _coordinators(watch)
        if _mode(coordinator) == "RECORD"
    }

    def finish(_: BaseException | None) -> None:
        open_traces = []
        for coordinator, trace in _coordinators(watch):
            trace.registrations += trace.engine is engine
            if _mode(coordinator) != "RECORD" or trace.engine.is_unhooked:
                continue
            order = _order(coordinator)
            pairs = zip(order, ids_before.get(id(coordinator), ()), strict=False)
            moved = [(recorded, old) for recorded, old in pairs if deepspeed_id(recorded) != old]
            open_traces.append({
                "engine": trace.engine.number,
                "began": trace.began or watch.last_pass,  # up to 0.15.3 a coordinator is born recording
                "length": len(order),
                "renumbered": len(moved),
                "modules": _indexes(watch, [recorded for recorded, _ in moved]),
                "example": [moved[0][1], deepspeed_id(moved[0][0])] if moved else None,
            })  # fmt: skip
        ids = (deepspeed_id(reference()) if reference() is not None else None for reference in model.modules)
        facts = {
            "engine": engine.number,
            "first": model.first,
            "ids": as_ranges(-1 if number is None else number for number in ids),
            "site": site,
            "open_traces": open_traces,
        }
        watch.recorder.note("register", facts, pin=(engine.number, site, any(t["renumbered"] for t in open_traces)))
        engine.hooks = len(offload.forward_hooks)

    return finish


def _root_only(original: Any) -> Any:
    """The method calls itself for every child; a full observer on each would cost more than all else in a step."""

    def register(offload: Any, *args: Any, **kwargs: Any) -> Any:
        module = args[0] if args else kwargs.get("module")
        is_root = module is getattr(offload, "module", None)
        finish = probe.run(_register, offload, module) if is_root else None
        try:
            result = original(offload, *args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise
        if finish:
            probe.run(lambda _: finish(None))
        return result

    return register


def _destroy(watch: Watch, offload: Any, *_: Any, **__: Any) -> None:
    if engine := watch.offloads.get(offload):
        engine.is_unhooked = hasattr(offload, "fwd_pre_hook")  # older releases leave the root's hook in place
        watch.recorder.note("destroy", {"engine": engine.number}, pin=engine.number)


def _release_all(watch: Watch, coordinator: Any, *_: Any, **__: Any) -> None:
    if trace := _trace_of(watch, coordinator):
        watch.recorder.emit(fmt.RELEASE_ALL | trace.engine.model << fmt.INDEX_SHIFT)


@probe.on_import("deepspeed.runtime.zero.parameter_offload")
def _attach(module: Any) -> None:
    offload, coordinator = module.DeepSpeedZeRoOffload, module.PartitionedParameterCoordinator
    is_renamed = hasattr(offload, "_register_deepspeed_module")  # from 0.16.4
    probe.replace(offload, "_register_deepspeed_module" if is_renamed else "_register_hooks_recursively", _root_only)
    probe.wrap(offload, "destroy", _destroy)
    probe.wrap(coordinator, "reset_step", _reset_step)
    probe.wrap(coordinator, "_invalidate_trace", _invalidate)
    probe.wrap(coordinator, "release_and_reset_all", _release_all)
