"""DeepSpeed engines: their set-up, their passes, and the optimizer steps that they really take."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from zerowatch._console import say
from zerowatch._format import notes
from zerowatch._format.layout import PhaseName
from zerowatch._format.parts import NamedTensor
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.engines import EngineState
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.tensors import describe_tensor, is_tensor, walk_modules, without_overrides
from zerowatch._sharing.credentials import scrub_config


def _device_name(device: str) -> str | None:
    cuda = sys.modules["torch"].cuda
    return str(cuda.get_device_name(device)) if "cuda" in device and cuda.is_initialized() else None


def _leaves(root: Any) -> list[Any]:
    return [module for _, module in walk_modules(root) if vars(module).get("_z3_leaf") and vars(module)["_modules"]][
        :1024
    ]


class EngineCalls:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._inputs: dict[int, object] = {}  # engine -> the devices and dtypes of its latest inputs

    def _adopt(self, engine: Any, site: int = 0) -> EngineState:
        context = self._context
        if state := context.engines.by_engine.get(engine):
            return state
        optimizer = engine.optimizer
        offload = getattr(optimizer, "parameter_offload", optimizer)
        if hasattr(offload, "forward_hooks"):
            state = context.engines.adopt_offload(offload)
        else:
            state = context.engines.new_state(engine.module)
        context.engines.by_engine.put(engine, state)
        state.steps = engine.global_steps
        stage = int(engine.zero_optimization_stage())
        is_only_hooks = stage == 3 and optimizer is offload  # an engine for inference has these for an optimizer
        note = notes.Engine(
            engine=state.number,
            model=state.model,
            site=site,
            stage=stage,
            trains=optimizer is not None and not is_only_hooks,
            accumulation=engine.gradient_accumulation_steps(),
            micro_batch=engine.train_micro_batch_size_per_gpu(),
            world=engine.world_size,
            device=str(engine.device),
            device_name=_device_name(str(engine.device)),
            config=scrub_config(getattr(engine._config, "_param_dict", {})),
            leaves=[context.models.index_of(module) for module in _leaves(engine.module)],
            optimizer=None if engine.basic_optimizer is None else type(engine.basic_optimizer).__name__,
        )
        if (engine.dp_world_size or 0) < engine.world_size:  # Ulysses leaves it None
            context.loop.is_model_parallel = True
        context.note_versions()
        context.recorder.note(note, pin=state.number)
        state.trains = note.trains
        events.engine_built.emit(state.number, site, engine)
        if stage != 3 and note.trains and context.rank == 0:
            say(
                f"this engine runs ZeRO stage {stage}: recording trainer facts, collectives and exceptions, but no "
                "module traces"
            )
        return state

    def initialize(self, engine: Any, /, *_: Any, **__: Any) -> Finish:
        site = self._context.sites.here()
        leave = self._context.phases.enter("initialize", site=site)

        def finish(error: BaseException | None) -> None:
            leave(error)
            if error is None:
                self._adopt(engine, site)

        return finish

    def _note_inputs(self, engine: int, site: int, inputs: list[tuple[int | str, Any]]) -> None:
        with without_overrides():
            placement = [(name, value.device, value.dtype) for name, value in inputs]
            shapes = tuple([(name, value.shape) for name, value in inputs if not value.is_nested])
        self._context.inputs.latest_tokens = math.prod(dict(shapes).get("input_ids", (0,)))
        if before := self._context.inputs.add(engine, shapes):
            self._context.recorder.note(notes.LargestBatch(site=site, shape=list(shapes[0][1]), before=before))
            self._context.footprint.largest_batches.append((self._context.recorder.step, math.prod(shapes[0][1])))
        if placement != self._inputs.get(engine):
            self._inputs[engine] = placement
            tensors = [NamedTensor(name=str(name), **vars(describe_tensor(value))) for name, value in inputs]
            self._context.recorder.note(notes.Inputs(engine=engine, site=site, tensors=tensors), pin=repr(placement))

    def forward(self, engine: Any, /, *args: Any, **kwargs: Any) -> Finish:
        context = self._context
        state = self._adopt(engine)
        if not context.loop.has_trainer and engine.global_steps > context.recorder.step:  # a checkpoint was loaded
            context.recorder.set_step(engine.global_steps)
        site = context.sites.here()
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        tensors = [(name, value) for name, value in given if is_tensor(value)]
        self._note_inputs(state.number, site, tensors)
        events.forward.emit(state.number, site, engine, given)
        has_gradients = sys.modules["torch"].is_grad_enabled()
        if has_gradients and state.trains:
            context.batches.awaits_backward = True
            context.recorder.summary.input_tokens += context.inputs.latest_tokens
        is_evaluating = state.trains and not has_gradients and not engine.module.training
        part = "evaluation" if is_evaluating else None  # a plain loop has no phase for it
        leave = context.phases.enter("forward", state.number, site, part)
        context.passes.next_site = site

        def finish(error: BaseException | None) -> None:
            context.passes.next_site = 0
            events.forward_ended.emit()
            leave(error)

        return finish

    def backward(self, engine: Any, /, loss: Any = None, *_: Any, scale_wrt_gas: bool = True, **__: Any) -> Finish:
        state = self._adopt(engine)
        site = self._context.sites.here()
        state.backwards += 1
        self._context.batches.awaits_backward = False
        weight = 1 / engine.gradient_accumulation_steps() if scale_wrt_gas else 1
        events.backward.emit(state.number, site, loss, weight)
        return self._context.phases.enter("backward", state.number, site)

    def step(self, engine: Any, /, *_: Any, **__: Any) -> Finish:
        context = self._context
        state = self._adopt(engine)
        leave = context.phases.enter("step", state.number)
        context.batches.awaits_backward = False

        def finish(error: BaseException | None) -> None:
            leave(error)
            state.steps = context.recorder.summary.engine_step = engine.global_steps
            if not context.loop.has_trainer and state.steps > context.recorder.step:
                context.recorder.set_step(state.steps)
                context.loop.on_event("on_engine_step")

        return finish

    def take_model_step(self, engine: Any, /, *_: Any, **__: Any) -> Finish:
        context = self._context
        state = self._adopt(engine)
        skipped = engine.skipped_steps
        context.recorder.summary.backwards = state.backwards
        state.backwards = 0
        context.loop.before_step()
        context.phases.begin_optimizer_step()
        events.before_step.emit(state.number, engine)

        def finish(error: BaseException | None) -> None:
            if error is None:
                events.after_step.emit(engine, engine.skipped_steps > skipped)

        return finish

    def enter_phase(self, name: PhaseName, engine: Any) -> Finish:
        self._context.engines.count_hooks()
        return self._context.phases.enter(name, self._adopt(engine).number)


probe = Probe("engine", EngineCalls)


def _phase(name: PhaseName) -> Callable[..., Finish]:
    return lambda calls, engine, /, *_, **__: calls.enter_phase(name, engine)


@probe.on_import("deepspeed.runtime.engine")
def _attach(module: Any) -> None:
    engine = module.DeepSpeedEngine
    probe.wrap(engine, "__init__", EngineCalls.initialize, wakes="deepspeed")
    probe.wrap(engine, "forward", EngineCalls.forward)
    probe.wrap(engine, "backward", EngineCalls.backward)
    probe.wrap(engine, "step", EngineCalls.step)
    probe.wrap(engine, "_take_model_step", EngineCalls.take_model_step)
    for method in ("save_checkpoint", "save_16bit_model", "_zero3_consolidated_16bit_state_dict", "load_checkpoint"):
        if hasattr(engine, method):
            probe.wrap(engine, method, _phase("load" if method.startswith("load") else "save"))
