"""DeepSpeed engines: their set-up, their passes, and the optimizer steps that they really take."""

from __future__ import annotations

import sys
from typing import Any

from zerowatch._capture.privacy import scrub_config
from zerowatch._console import say
from zerowatch._probes.changes import known_parameters, look_for_strangers
from zerowatch._probes.coordinator import adopt_offload, sample_hooks
from zerowatch._probes.probe import Finish, Observer, Probe
from zerowatch._probes.tensors import describe_tensor, is_tensor, without_overrides
from zerowatch._probes.watch import EngineState, Watch

probe = Probe("engine")


def _adopt(watch: Watch, engine: Any, site: int = 0) -> EngineState:
    if state := watch.engines.get(engine):
        return state
    optimizer = engine.optimizer
    offload = getattr(optimizer, "parameter_offload", optimizer)
    if hasattr(offload, "forward_hooks"):
        state = adopt_offload(watch, offload)
        state.parameters = known_parameters(engine.module)
    else:
        state = EngineState(next(watch.engine_numbers), watch.models.adopt(engine.module).number)
    watch.engines.put(engine, state)
    state.steps = engine.global_steps
    stage, device, torch = int(engine.zero_optimization_stage()), str(engine.device), sys.modules["torch"]
    facts = {
        "engine": state.number,
        "model": state.model,
        "site": site,
        "stage": stage,
        "trains": optimizer is not None and optimizer is not offload if stage == 3 else optimizer is not None,
        "accumulation": engine.gradient_accumulation_steps(),
        "micro_batch": engine.train_micro_batch_size_per_gpu(),
        "world": engine.world_size,
        "device": device,
        "device_name": torch.cuda.get_device_name(device) if "cuda" in device and torch.cuda.is_initialized() else None,
        "config": scrub_config(getattr(engine._config, "_param_dict", {})),
    }
    watch.note_versions()
    watch.recorder.note("engine", facts, pin=state.number)
    if stage != 3 and facts["trains"] and watch.rank == 0:
        say(
            f"this engine runs ZeRO stage {stage}: recording trainer facts, collectives and exceptions, but no "
            "module traces"
        )
    return state


def _initialize(watch: Watch, engine: Any, *_: Any, **__: Any) -> Finish:
    site = watch.sites.here()
    leave = watch.enter_phase("initialize", site=site)

    def finish(error: BaseException | None) -> None:
        leave(error)
        if error is None:
            _adopt(watch, engine, site)

    return finish


def _forward(watch: Watch, engine: Any, /, *args: Any, **kwargs: Any) -> Finish:
    state = _adopt(watch, engine)
    if watch.trainer is None and engine.global_steps > watch.recorder.step:  # a checkpoint was loaded
        watch.recorder.set_step(engine.global_steps)
    state.passes += 1
    # Also at passes 1, 2, 4, 8...: `Sequential.insert` and its like tell nobody.
    if watch.has_new_assignment or state.passes & (state.passes - 1) == 0:
        look_for_strangers(state, engine.module)
    inputs = [(name, value) for name, value in (*enumerate(args), *kwargs.items()) if is_tensor(value)]
    with without_overrides():
        placement = [(name, value.device, value.dtype) for name, value in inputs]
    site = watch.sites.here()
    if placement != state.inputs:
        state.inputs = placement
        tensors = [{"name": str(name), **describe_tensor(value)} for name, value in inputs]
        watch.recorder.note("inputs", {"engine": state.number, "site": site, "tensors": tensors}, pin=repr(placement))
    leave = watch.enter_phase("forward", state.number, site)
    watch.pass_site = site

    def finish(error: BaseException | None) -> None:
        watch.pass_site = 0
        leave(error)

    return finish


def _backward(watch: Watch, engine: Any, /, *_: Any, **__: Any) -> Finish:
    state = _adopt(watch, engine)
    state.backwards += 1
    return watch.enter_phase("backward", state.number)


def _step(watch: Watch, engine: Any, /, *_: Any, **__: Any) -> Finish:
    state = _adopt(watch, engine)
    leave = watch.enter_phase("step", state.number)

    def finish(error: BaseException | None) -> None:
        leave(error)
        state.steps = watch.recorder.summary["engine_step"] = engine.global_steps
        if watch.trainer is None and state.steps > watch.recorder.step:
            watch.recorder.set_step(state.steps)
            watch.on_event("on_engine_step")

    return finish


def _take_model_step(watch: Watch, engine: Any, /, *_: Any, **__: Any) -> None:
    state = _adopt(watch, engine)
    watch.recorder.summary["backwards"], state.backwards = state.backwards, 0


def _phase(name: str) -> Observer:
    def observe(watch: Watch, engine: Any, /, *_: Any, **__: Any) -> Finish:
        sample_hooks(watch)
        return watch.enter_phase(name, _adopt(watch, engine).number)

    return observe


@probe.on_import("deepspeed.runtime.engine")
def _attach(module: Any) -> None:
    engine = module.DeepSpeedEngine
    probe.wrap(engine, "__init__", _initialize, wakes="deepspeed")
    probe.wrap(engine, "forward", _forward)
    probe.wrap(engine, "backward", _backward)
    probe.wrap(engine, "step", _step)
    probe.wrap(engine, "_take_model_step", _take_model_step)
    for method in ("save_checkpoint", "save_16bit_model", "_zero3_consolidated_16bit_state_dict", "load_checkpoint"):
        if hasattr(engine, method):
            probe.wrap(engine, method, _phase("load" if method.startswith("load") else "save"))
