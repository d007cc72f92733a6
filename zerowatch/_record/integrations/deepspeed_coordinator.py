"""The parameter coordinator's trace mode, and the registration of its hooks."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

from zerowatch._format import layout, notes
from zerowatch._format.parts import OpenTrace, PassStart
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import hide_own_frame
from zerowatch._record.tracking.attached import Attached
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.engines import EngineState
from zerowatch._record.tracking.models import deepspeed_id
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.tensors import as_ranges

_PRIVATE = "_PartitionedParameterCoordinator__"


@dataclass
class _Trace:
    engine: EngineState
    name: str
    began: PassStart | None = None  # where the trace now held began to be recorded
    registrations: int = 0  # since then


def _mode(coordinator: Any) -> str:
    return str(getattr(coordinator, f"{_PRIVATE}trace_mode").name)


def _order(coordinator: Any) -> Any:
    return getattr(coordinator, f"{_PRIVATE}submodule_order")


def _coordinators_of(offload: Any) -> dict[str, Any]:
    attributes = vars(offload)  # not the getter: up to 0.15.3 it creates a coordinator
    found = {"main": attributes.get("param_coordinator")}
    for is_training, coordinator in attributes.get("param_coordinators", {}).items():
        found["train" if is_training else "eval"] = coordinator
    return found


class Coordinators:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._traces: Attached[_Trace] = Attached()
        self._unhooked: set[int] = set()  # engines whose traces will never be closed
        self.traces_dropped = 0

    def _all_traces(self) -> list[tuple[Any, _Trace]]:
        for offload, engine in self._context.engines.by_offload.items():
            for name, coordinator in _coordinators_of(offload).items():
                if coordinator is not None and self._traces.get(coordinator) is None:
                    self._traces.put(coordinator, _Trace(engine, name))
        return self._traces.items()

    def _trace_of(self, coordinator: Any) -> _Trace | None:
        if self._traces.get(coordinator) is None:
            self._all_traces()
        return self._traces.get(coordinator)

    def _indexes(self, modules: list[Any]) -> list[int]:
        return list(dict.fromkeys(self._context.models.index_of(module) for module in modules[:16]))[:8]

    def _note_mode(self, trace: _Trace, note: notes.Trace) -> None:
        self._context.engines.set_trace_mode(trace.engine, trace.name, note.mode)
        self._context.recorder.note(note, pin=(note.engine, note.mode, note.by, note.site))

    def _note_lost_modules(self, coordinator: Any, engine: int) -> None:
        steps_by_id = getattr(coordinator, f"{_PRIVATE}step_id_module_fetched_for")
        order = _order(coordinator)
        calls = Counter(map(deepspeed_id, order))
        lost_ids = {number for number, count in calls.items() if len(steps_by_id.get(number, ())) < count}
        if lost := [module for module in order if deepspeed_id(module) in lost_ids]:
            note = notes.TraceUnreadable(engine=engine, lost=len(lost), modules=self._indexes(lost))
            self._context.recorder.note(note, pin=engine)

    def reset_step(self, coordinator: Any, *_: Any, **__: Any) -> Finish | None:
        context = self._context
        trace = self._trace_of(coordinator)
        before = _mode(coordinator)
        if trace is None or before == trace.engine.trace_modes.get(trace.name) == "COMPLETE":
            return None
        if before == "RECORD":  # a failing reset_step consumes its own evidence, so look first
            self._note_lost_modules(coordinator, trace.engine.number)

        def finish(error: BaseException | None) -> None:
            mode = _mode(coordinator)
            if error is not None or mode == trace.engine.trace_modes.get(trace.name):
                return
            site = context.passes.next_site or context.sites.here()
            if mode == "RECORD":
                trace.began = PassStart(step=context.recorder.step, site=site, phases=context.phases.open_names())
                trace.registrations = 0
            note = notes.Trace(
                engine=trace.engine.number,
                coordinator=trace.name,
                mode=mode,
                by="reset_step",
                site=site,
                length=len(_order(coordinator)),
            )
            self._note_mode(trace, note)

        return finish

    def invalidate(self, coordinator: Any, *_: Any, **__: Any) -> None:
        context = self._context
        trace = self._trace_of(coordinator)
        if trace is None or _mode(coordinator) == "INVALID":
            return
        order = _order(coordinator)
        position = getattr(coordinator, f"{_PRIVATE}step_id")
        note = notes.Trace(
            engine=trace.engine.number,
            coordinator=trace.name,
            mode="INVALID",
            by=sys._getframe(3).f_code.co_name,  # past the wrapper's two frames
            site=context.sites.here(),
            length=len(order),
            expected=context.models.index_of(order[position]) if position < len(order) else None,
            began=trace.began,
            registrations=trace.registrations,
            grad=sys.modules["torch"].is_grad_enabled(),
            phases=context.phases.open_names(),
        )
        if note.by == "trace_prologue":
            self.traces_dropped += 1
        self._note_mode(trace, note)

    def _describe_open_trace(self, coordinator: Any, trace: _Trace, old_ids: list[int | None]) -> OpenTrace:
        order = _order(coordinator)
        moved = [(module, old) for module, old in zip(order, old_ids, strict=False) if deepspeed_id(module) != old]
        return OpenTrace(
            engine=trace.engine.number,
            began=trace.began or self._context.passes.latest,  # up to 0.15.3 a coordinator is born recording
            length=len(order),
            renumbered=len(moved),
            modules=self._indexes([module for module, _ in moved]),
            example=[moved[0][1], deepspeed_id(moved[0][0])] if moved else None,
        )

    def register(self, offload: Any, root: Any) -> Finish:
        context = self._context
        engine = context.engines.adopt_offload(offload)
        model = context.models.adopt(root)
        context.engines.count_hooks()
        site = context.sites.here()
        old_ids = {
            id(coordinator): [deepspeed_id(module) for module in _order(coordinator)]
            for coordinator, _ in self._all_traces()
            if _mode(coordinator) == "RECORD"
        }

        def finish(_: BaseException | None) -> None:
            open_traces = []
            for coordinator, trace in self._all_traces():
                if trace.engine is engine:
                    trace.registrations += 1
                if _mode(coordinator) == "RECORD" and trace.engine.number not in self._unhooked:
                    open_traces.append(self._describe_open_trace(coordinator, trace, old_ids.get(id(coordinator), [])))
            note = notes.Register(
                engine=engine.number,
                first=model.first,
                ids=as_ranges(model.deepspeed_ids()),
                site=site,
                open_traces=open_traces,
            )
            context.recorder.note(note, pin=(engine.number, site, bool(note.broken_traces)))
            engine.hooks = len(offload.forward_hooks)

        return finish

    def destroy(self, offload: Any, *_: Any, **__: Any) -> None:
        if engine := self._context.engines.by_offload.get(offload):
            if hasattr(offload, "fwd_pre_hook"):  # older releases leave the root's hook in place
                self._unhooked.add(engine.number)
            self._context.recorder.note(notes.Destroy(engine=engine.number), pin=engine.number)

    def release_all(self, coordinator: Any, *_: Any, **__: Any) -> None:
        if trace := self._trace_of(coordinator):
            self._context.recorder.emit(layout.RELEASE_ALL | trace.engine.model << layout.INDEX_SHIFT)


probe = Probe("coordinator", Coordinators)


def _root_only(original: Any) -> Any:
    """The method calls itself for every child; a full observer on each would cost more than all else in a step."""

    def register(offload: Any, *args: Any, **kwargs: Any) -> Any:
        module = args[0] if args else kwargs.get("module")
        is_root = module is getattr(offload, "module", None)
        finish = probe.run(Coordinators.register, offload, module) if is_root else None
        try:
            result = original(offload, *args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise
        if finish:
            probe.run(lambda _: finish(None))
        return result

    return register


@probe.on_import("deepspeed.runtime.zero.parameter_offload")
def _attach(module: Any) -> None:
    offload = module.DeepSpeedZeRoOffload
    coordinator = module.PartitionedParameterCoordinator
    is_renamed = hasattr(offload, "_register_deepspeed_module")  # from 0.16.4
    probe.replace(offload, "_register_deepspeed_module" if is_renamed else "_register_hooks_recursively", _root_only)
    probe.wrap(offload, "destroy", Coordinators.destroy)
    probe.wrap(coordinator, "reset_step", Coordinators.reset_step)
    probe.wrap(coordinator, "_invalidate_trace", Coordinators.invalidate)
    probe.wrap(coordinator, "release_and_reset_all", Coordinators.release_all)
