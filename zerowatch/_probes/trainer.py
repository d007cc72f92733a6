"""What a transformers or TRL trainer is doing, and what it believes about steps and batches."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import weakref
from types import SimpleNamespace
from typing import Any

from zerowatch._console import say
from zerowatch._probes.probe import Finish, Observer, Probe
from zerowatch._probes.tensors import is_module
from zerowatch._probes.watch import Watch

probe = Probe("trainer")

# Looked for on each trainer's own class, so TRL's trainers and their subclasses need no list.
_PHASE_OF_METHOD = {
    "_evaluate": "evaluate",  # it calls `evaluate`, which a class of the script's may replace altogether
    "evaluate": "evaluate",
    "predict": "evaluate",
    "save_model": "save",
    "_save_checkpoint": "save",
    "_calculate_rewards": "reward",
    "_move_model_to_vllm": "weight-sync",
}
_ROLE_OF_ATTRIBUTE = {
    "ref_model": "reference",
    "ref_policy": "reference",
    "reward_model": "reward",
    "reward_funcs": "reward",
    "teacher_model": "teacher",
    "model": "policy",
}


def _phase(name: str) -> Observer:
    return lambda watch, /, *_, **__: watch.enter_phase(name)


def _length(loader: Any) -> int | None:
    with contextlib.suppress(Exception):  # a stream has none
        return len(loader)
    return None


def _count_batches(watch: Watch, /, *args: Any, **kwargs: Any) -> None:
    """transformers 4.49 does not hand the loader to its callbacks."""
    watch.train_batches = _length(args[2] if len(args) > 2 else kwargs.get("dataloader"))


def _is_pickled_by_value(owner: type) -> bool:
    """dill would copy a wrapper with such a class, and `datasets` would then compute another fingerprint."""
    return owner.__module__ in ("__main__", "__mp_main__") or "<locals>" in owner.__qualname__


def _learn_phases(trainer: Any) -> None:
    for owner in type(trainer).__mro__:
        if _is_pickled_by_value(owner):
            continue
        for method, phase in _PHASE_OF_METHOD.items():
            function = vars(owner).get(method)
            if inspect.isfunction(function) and not inspect.iscoroutinefunction(function):
                probe.wrap(owner, method, _phase(phase))


def _note_roles(watch: Watch, trainer: Any) -> None:
    has_reward = "reward_funcs" in vars(trainer) or "ref_model" in vars(trainer)
    for attribute, role in _ROLE_OF_ATTRIBUTE.items():
        value = vars(trainer).get(attribute)
        for candidate in filter(is_module, value if isinstance(value, list) else [value]):
            engine = watch.engines.get(candidate)
            if engine or (role == "policy" and has_reward):
                model = engine.model if engine else watch.models.adopt(candidate).number
                watch.recorder.note("role", {"model": model, "role": role}, pin=model)


def _build(watch: Watch, trainer: Any, /, *_: Any, **__: Any) -> None:
    _learn_phases(trainer)


def _train(watch: Watch, trainer: Any, /, *_: Any, **__: Any) -> Finish:
    _learn_phases(trainer)
    site = watch.sites.here()
    # Before the engine is built: a trainer that is wrong about its world may not get as far as on_train_begin.
    facts = {"site": site, "world": trainer.args.world_size, "configured_stage": _configured_stage(trainer.args)}
    watch.recorder.note("train-call", facts, pin=site)
    leave = watch.enter_phase("train", site=site)
    watch.current_trainer = weakref.ref(trainer)

    def finish(error: BaseException | None) -> None:
        watch.trainer = watch.current_trainer = None
        leave(error)

    return finish


def _accelerate_sets_boundary() -> bool | None:
    """From 1.8.0 accelerate tells the engine where a window ends; before, the engine counts for itself."""
    wrapper = getattr(sys.modules.get("accelerate.utils.deepspeed"), "DeepSpeedEngineWrapper", None)
    return wrapper and "sync_gradients" in inspect.signature(wrapper.backward).parameters


def _configured_stage(args: Any) -> int | None:
    config = getattr(getattr(args, "hf_deepspeed_config", None), "config", None) or {}
    stage = config.get("zero_optimization", {}).get(
        "stage", getattr(getattr(args, "deepspeed_plugin", None), "zero_stage", None)
    )
    text = str(os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE") if stage is None else stage)
    return int(text) if text.isdecimal() else None


def _on_train_begin(watch: Watch, handler: Any, args: Any, state: Any) -> None:
    trainer = watch.current_trainer() if watch.current_trainer else None
    if trainer is not None:
        _note_roles(watch, trainer)
    watch.trainer = {
        "class": None if trainer is None else type(trainer).__name__,
        "site": watch.sites.here(),
        "batches_per_epoch": _length(handler.train_dataloader) or watch.train_batches,
        "accumulation": args.gradient_accumulation_steps,
        "batch_size": args.per_device_train_batch_size,
        "max_steps": state.max_steps,
        "epochs": state.num_train_epochs,
        "world": args.world_size,
        "checkpointing": bool(getattr(args, "gradient_checkpointing", False)),
        "configured_stage": _configured_stage(args),
        "wrapper": None if trainer is None else type(trainer.model_wrapped).__name__,
        # Before 4.46, Trainer carried a short window over into the next epoch, as DeepSpeed does.
        "steps_at_epoch_end": hasattr(sys.modules["transformers.trainer"].Trainer, "get_batch_samples"),
        "has_engine": bool(watch.engines.items()),
        "accelerate_sets_boundary": _accelerate_sets_boundary(),
    }
    watch.recorder.set_step(state.global_step)
    watch.note_versions()
    if not watch.trainer["has_engine"] and watch.rank == 0:
        say(
            "this trainer runs without DeepSpeed: recording trainer facts, collectives and exceptions, but no "
            "module traces"
        )
    watch.recorder.note("trainer", watch.trainer, pin=(watch.trainer["site"], state.global_step))
    watch.trainer = {**watch.trainer, "micro_batches": 0}


def _on_step_end(watch: Watch, state: Any, facts: dict[str, Any]) -> None:
    window, facts["micro_batches"] = facts["micro_batches"] + 1, 0
    watch.recorder.summary.update(epoch=state.epoch, micro_batches=window)
    watch.recorder.set_step(state.global_step)
    for _, engine in watch.engines.items():
        if engine.backwards:
            window_facts = {
                "engine": engine.number,
                "engine_step": engine.steps,
                "backwards": engine.backwards,
                "micro_batches": window,
                "accumulation": facts["accumulation"],
                "epoch": state.epoch,
            }
            watch.recorder.note("open-window", window_facts, pin=(engine.number, window))


def _event(watch: Watch, handler: Any, event: str, args: Any, state: Any, /, *_: Any, **__: Any) -> None:
    watch.recorder.progress += 1
    watch.on_event(event)
    if event == "on_train_begin":
        _on_train_begin(watch, handler, args, state)
    elif watch.trainer is None:
        return
    elif event == "on_substep_end":
        watch.trainer["micro_batches"] += 1
    elif event == "on_step_end":
        _on_step_end(watch, state, watch.trainer)
    elif event == "on_train_end":
        watch.trainer = None


@probe.on_import("transformers.trainer_callback")
def _attach_events(module: Any) -> None:
    probe.wrap(module.CallbackHandler, "call_event", _event)


@probe.on_import("transformers.trainer")
def _attach_trainer(module: Any) -> None:
    probe.wrap(module.Trainer, "__init__", _build)
    probe.wrap(module.Trainer, "train", _train, wakes="trainer")
    if hasattr(module.Trainer, "set_initial_training_values"):
        probe.wrap(module.Trainer, "set_initial_training_values", _count_batches)


@probe.on_import("trl.generation.vllm_generation")
def _attach_vllm(module: Any) -> None:
    # vLLM's own traffic passes no ProcessGroup, so the phase is all that can be known about it.
    for method, phase in (("sync_weights", "weight-sync"), ("generate", "generate")):
        if hasattr(getattr(module, "VLLMGeneration", None), method):
            probe.wrap(module.VLLMGeneration, method, _phase(phase))


def _build_accelerator(watch: Watch, accelerator: Any, /, *_: Any, **options: Any) -> Finish:
    site = watch.sites.here()
    stage = _configured_stage(SimpleNamespace(deepspeed_plugin=options.get("deepspeed_plugin")))

    def finish(error: BaseException | None) -> None:
        if error is None and stage is not None:
            runs = accelerator.distributed_type.name
            facts = {"site": site, "configured_stage": stage, "world": accelerator.num_processes, "runs": runs}
            watch.recorder.note("accelerator", facts, pin=site)

    return finish


@probe.on_import("accelerate.accelerator")
def _attach_accelerator(module: Any) -> None:
    probe.wrap(module.Accelerator, "__init__", _build_accelerator)
